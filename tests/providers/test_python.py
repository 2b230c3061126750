"""A user's function as a provider, in a conversation."""

import asyncio
import json
import os

import psutil
import pytest

from forge.protocol.conversation import Message
from forge.protocol.provider import ProviderConfig
from forge.workers.provider import open_chat
from tests.mock_model import MockModel
from tests.providers.chatting import HELLO, WEATHER, Heard, closing, failure_of, until
from tests.refusals import refused


@pytest.fixture
def chat_of(tmp_path):
    def chat_of(code, **settings):
        (tmp_path / "model.py").write_text(code)
        config = ProviderConfig(**{"api": "python", "function": "model.py:answer", **settings})
        return closing(open_chat("own", config, tmp_path, "auto"))

    return chat_of


def say(chat, text):
    return chat.reply([Message(role="user", text=text)], (), Heard())


async def test_the_function_gets_the_request_and_returns_calls_and_usage(chat_of):
    code = """import json
async def answer(request):
    calls = [{"name": "get_weather", "arguments": {"city": "Oslo"}}, {"name": "now"}]
    return {"text": json.dumps(request), "tool_calls": calls, "usage": {"input_tokens": 7, "output_tokens": 3}}
"""
    heard = Heard()
    async with chat_of(code, model="m", params={"seed": 1}, prices={"input": 1e6, "output": 2e6}) as chat:
        reply = await chat.reply(HELLO, [WEATHER], heard)
        later = await say(chat, "again")
    messages = [{"role": "user", "content": "say hello"}]
    asked = {"model": "m", "messages": messages, "tools": [WEATHER.openai()], "params": {"seed": 1}}
    assert list(map(json.loads, heard)) == [asked]
    calls = reply.message.tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("get_weather", '{"city": "Oslo"}'), ("now", "{}")]
    assert len({call.id for call in (*calls, *later.message.tool_calls)}) == 4
    assert (reply.model, reply.input_tokens, reply.output_tokens, reply.cost) == ("m", 7, 3, 13)


async def test_each_way_to_fail_has_its_code_and_the_next_request_is_served(chat_of, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "made-up-secret")
    code = "import os, time\ndef answer(request):\n    return eval(request['messages'][-1]['content'])\n"
    async with chat_of(code, timeout=1, env=["OWN_KEY"]) as chat:
        for expression, kind, said in [
            ("os._exit(1)", "worker_lost", "the process died"),
            ("time.sleep(600)", "deadline_exceeded", "timed out after 1 s"),
            ("int(os.environ['OWN_KEY'])", "provider_error", "'[OWN_KEY]'"),
            ("None", "provider_error", "neither text nor a dict"),
            ("{}", "provider_error", "neither text nor a tool call"),
            ("{'txet': 'a'}", "provider_error", "Did you mean 'text'?"),
            ("{'text': 'a', 'usage': {'input_tokens': -1, 'output_tokens': 0}}", "provider_error", "input_tokens"),
        ]:
            error = await failure_of(say(chat, expression))
            assert (error.code, said in error.message) == (kind, True), error.message
            assert (await say(chat, "'fine'")).message.text == "fine"


async def test_code_that_cannot_load_is_named(chat_of):
    async with chat_of("import not_installed\n") as chat:
        assert "model.py, line 1: ModuleNotFoundError" in (await failure_of(say(chat, "hi"))).message


@pytest.mark.usefixtures("each_sandbox")
async def test_cancelling_ends_the_function_and_its_children(chat_of):
    nap = f"600.{os.getpid()}"
    code = f"""import subprocess
def answer(request):
    if request["messages"][0]["content"] == "wait":
        subprocess.run(["sleep", "{nap}"], start_new_session=True)
    return "done"
"""

    def sleeping():
        return any(process.info["cmdline"] == ["sleep", nap] for process in psutil.process_iter(["cmdline"]))

    async with chat_of(code, concurrency=1) as chat:
        task = asyncio.create_task(say(chat, "wait"))
        await until(sleeping)
        task.cancel()
        await asyncio.wait([task])
        assert not sleeping()
        assert (await say(chat, "go")).message.text == "done"


@pytest.mark.usefixtures("each_sandbox")
async def test_it_has_only_the_files_variables_and_hosts_that_it_names(chat_of, tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "mine")
    monkeypatch.setenv("OTHER_KEY", "not mine")
    for name in ("helper.py", "notes.txt"):
        (tmp_path / name).write_text("WORD = 'frozen'\n")
    with MockModel() as allowed, MockModel() as other:
        code = f"""import json, os, socket, helper
from urllib.request import urlopen
def works(action, *arguments):
    try:
        return bool(action(*arguments))
    except OSError:
        return False
def answer(request):
    body = json.dumps(request).encode()
    return json.dumps([
        helper.WORD,
        sorted(name for name in os.environ if name.endswith("_KEY")),
        [works(open, path) for path in ("notes.txt", "{tmp_path}/notes.txt")],
        [works(urlopen, url, body) for url in {[allowed.url, other.url]}],
        works(socket.create_connection, ("127.0.0.1", {other.port}), 2),
    ])
"""
        async with chat_of(code, files=["helper.py"], env=["OWN_KEY"], hosts=[f"127.0.0.1:{allowed.port}"]) as chat:
            (tmp_path / "helper.py").write_text("WORD = 'edited'\n")
            reply = await say(chat, "hi")
    assert json.loads(reply.message.text) == ["frozen", ["OWN_KEY"], [False, False], [True, False], False]
    assert not other.requests


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"function": "absent.py:answer"}, "'absent.py', and there is no such file"),
        ({"files": ["lib"]}, "'lib', and there is no such file"),
        ({"env": ["OPENAI_API_KEY"]}, "stays with the controller"),
        ({"env": ["NOT_SET_ANYWHERE"]}, "not set"),
        ({"hosts": ["https://a/"]}, "not a host"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(chat_of, settings, said):
    with refused("validation", said):
        chat_of("", **settings)
