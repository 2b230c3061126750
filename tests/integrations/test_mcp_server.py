"""`forge mcp`, through the SDK's client and on the bare wire."""

import json
import signal
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from functools import partial

import anyio
import psutil
import pytest
from mcp import Client, types
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from PIL import Image

from forge import Decision, ToolExecutor, ToolResult
from forge.integrations import mcp as served
from forge.integrations.stdio import MAX_MESSAGE_BYTES
from tests.project import BIN
from tests.tools.over_mcp import as_result, connected
from tests.tools.processes import eventually, new_mark, sleeping

ERAS = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
WRITE = {"file_path": "a.txt", "content": "x\nReason: none\x1b[2J\u202e"}
COLOUR = {"id": "colour", "question": "Which?", "options": [{"label": "red"}, {"label": "blue", "description": "Calm"}]}


class Person:
    def __init__(self, action="accept", **content):
        self.forms, self.reply = [], types.ElicitResult(action=action, content=content)

    async def __call__(self, context, form):
        self.forms.append(form)
        return self.reply


def within(runtime, talk, **options):
    """The same server without a process of its own, which is quicker."""

    async def main():
        tools = served.ToolServer(runtime)
        async with Client(tools.server, **options) as client:
            result = await talk(client)
        await tools.cancel_calls()
        return result

    return anyio.run(main)


def calling(name, arguments):
    async def talk(client):
        return as_result(await client.call_tool(name, arguments))

    return talk


@contextmanager
def wire(root, version="2025-11-25", **capabilities):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([BIN / "forge", "mcp", "--cwd", root], text=True, **pipes) as process:
        process.say = lambda **message: print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        process.hear = lambda: json.loads(process.stdout.readline())
        hello = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "t", "version": "1"}}
        try:
            process.say(id=0, method="initialize", params=hello)
            assert process.hear()["result"]["protocolVersion"] == version
            process.say(method="notifications/initialized")
            yield process
        finally:
            process.kill()


@ERAS
def test_a_client_lists_calls_watches_answers_and_cancels(root, runtime, mode):
    Image.new("RGB", (3, 2), "red").save(root / "dot.png")
    person, heard, word = Person(colour="blue"), [], new_mark()

    async def progress(count, total, message):
        heard.append((count, message))
        (root / "go").touch()

    with connected(root, mode=mode, elicitation_callback=person) as (portal, client):
        listed = {tool.name: tool for tool in portal.call(client.list_tools).tools}
        assert {name: tool.input_schema for name, tool in listed.items()} == {
            schema.name: schema.parameters for schema in runtime.schemas()
        }
        assert listed["Read"].annotations.read_only_hint and not listed["Write"].annotations.read_only_hint
        assert listed["Bash"].annotations.open_world_hint and not listed["Write"].annotations.open_world_hint

        seen = portal.call(client.call_tool, "view_image", {"path": "dot.png"})
        assert b64decode(seen.content[1].data) == (root / "dot.png").read_bytes()
        assert seen.content[1].data not in json.dumps(seen.structured_content)
        assert as_result(seen) == runtime.call_tool("view_image", {"path": "dot.png"})

        # The command ends only once its first output has reached the client.
        script = {"cmd": "echo one; until test -e go; do sleep 0.02; done; echo two"}
        ran = portal.call(partial(client.call_tool, "exec_command", script, progress_callback=progress))
        assert ran.structured_content["exit_code"] == 0 and heard[0] == (4, "one\n")

        asked = portal.call(client.call_tool, "request_user_input", {"questions": [COLOUR]})
        assert asked.structured_content == {"answers": {"colour": {"answers": ["blue"]}}}
        assert person.forms[0].requested_schema["properties"]["colour"]["enum"] == ["red", "blue"]

        call = portal.start_task_soon(client.call_tool, "Bash", {"command": f"setsid sleep {word} & sleep {word}"})
        eventually(lambda: len(sleeping(word)) == 2)
        call.cancel()
        eventually(lambda: not sleeping(word))
        assert portal.call(client.call_tool, "update_plan", {"plan": []}).content[0].text == "Plan updated"


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_each_handshake_version_asks_if_it_has_forms_and_refuses_if_not(root, configure, version):
    configure("", approvals="always")
    has_forms = version >= "2025-06-18"
    with wire(root, version, **({"elicitation": {}} if has_forms else {})) as server:
        server.say(id=1, method="tools/call", params={"name": "Write", "arguments": WRITE})
        if has_forms:
            server.say(id=server.hear()["id"], result={"action": "accept", "content": {"decision": "approved"}})
        assert server.hear()["result"]["isError"] is not has_forms
        assert (root / "a.txt").exists() is has_forms
        assert server.communicate(timeout=30) == ("", "") and server.returncode == 0


@pytest.mark.parametrize("end", [None, signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_server(tmp_path, end):
    word = new_mark()
    with wire(tmp_path) as server:
        session = {"name": "exec_command", "arguments": {"cmd": f"sleep {word}", "yield_time_ms": 250}}
        server.say(id=1, method="tools/call", params=session)
        assert "session_id" in server.hear()["result"]["structuredContent"]
        server.say(id=2, method="tools/call", params={"name": "Bash", "arguments": {"command": f"sleep {word}"}})
        eventually(lambda: len(sleeping(word)) == 2)
        server.send_signal(end) if end else server.stdin.close()
        assert server.wait(30) == -(end or 0)
        if end == signal.SIGKILL:
            eventually(lambda: not sleeping(word))
        else:
            assert not sleeping(word) and not list(tmp_path.iterdir()) and server.stderr.read() == ""


@pytest.mark.parametrize(("words", "problem"), [([], "unknown key 'netwrk'"), (["--sandbox", "off"], "'off'")])
def test_a_bad_setting_is_explained_on_stderr(root, configure, words, problem):
    configure("", netwrk=True)
    done = subprocess.run([BIN / "forge", "mcp", *words], cwd=root, capture_output=True, text=True, input="")
    assert (done.returncode, done.stdout) == (2, "") and problem in done.stderr


@ERAS
@pytest.mark.parametrize(
    "person",
    [
        None,
        Person("cancel"),
        Person("decline", decision="approved"),
        Person(),
        Person(decision="yes"),
        Person(decision="approved_execpolicy_amendment"),
    ],
)
def test_nothing_but_an_offered_yes_approves(root, configure, start, mode, person):
    configure("", approvals="always")
    result = within(start(), calling("Write", WRITE), mode=mode, elicitation_callback=person)
    assert result.code == "permission_denied" and not (root / "a.txt").exists()


@ERAS
def test_an_approval_shows_the_exact_call_as_inert_text_and_is_recorded(root, configure, start, host, mode):
    configure("", approvals="always")
    person = Person(decision="approved")
    assert not within(start(), calling("Write", WRITE), mode=mode, elicitation_callback=person).is_error
    _, reason, scope, arguments = lines = person.forms[0].message.split("\n")
    assert all(line.isprintable() for line in lines)
    assert json.loads(arguments.removeprefix("Arguments: ")) == WRITE
    assert reason == "Reason: every change is asked about" and str(root) in scope
    assert [(one.decision, one.source) for one in host.approvals] == [(Decision.APPROVED, "mcp")]


def test_an_answer_counts_once_and_only_for_the_call_that_asked(root, configure, start, monkeypatch):
    configure("", approvals="always")
    monkeypatch.setattr(served, "MAX_WAITING", 1)
    yes = {"form": types.ElicitResult(action="accept", content={"decision": "approved"})}

    async def talk(client):
        call = partial(client.session.call_tool, "Write", allow_input_required=True, input_responses=yes)
        dropped, state = [(await call(WRITE)).request_state for _ in range(2)]
        other = WRITE | {"file_path": "b.txt"}
        tries = [(WRITE, dropped), (WRITE, "made up"), (other, state), (WRITE, state), (WRITE, state)]
        return [(await call(arguments, request_state=token)).is_error for arguments, token in tries]

    assert within(start(), talk, elicitation_callback=Person()) == [True, True, True, False, True]
    assert (root / "a.txt").exists() and not (root / "b.txt").exists()


def test_a_message_past_the_limit_is_refused_under_its_id_and_the_server_goes_on(root):
    def call(size):
        return {"method": "tools/call", "params": {"name": "absent", "arguments": {"text": "x" * size, "id": 9}}}

    most = MAX_MESSAGE_BYTES - len(json.dumps({"jsonrpc": "2.0", "id": 1, **call(0)}))
    with wire(root) as server:
        # The id is first, last, absent, and that of an answer to the server.
        messages = [{"id": 1} | call(most + 1), call(most + 2**18) | {"id": "two"}, call(MAX_MESSAGE_BYTES)]
        messages.append({"id": 4, "result": call(MAX_MESSAGE_BYTES)})
        for message, expected in zip(messages, [1, "two", None, None], strict=True):
            server.say(**message)
            reply = server.hear()
            assert (reply["id"], "at most 32 MiB" in reply["error"]["message"]) == (expected, True)
        server.say(id=5, **call(most))
        assert "no tool 'absent'" in server.hear()["result"]["content"][0]["text"]


def test_calls_that_wait_for_a_person_reserve_little_memory_and_one_too_many_is_refused(root, configure):
    configure("", approvals="always")
    with wire(root, elicitation={}) as server:

        def ask(numbers):
            for number in numbers:
                server.say(id=number, method="tools/call", params={"name": "Write", "arguments": WRITE})
                assert server.hear()["method"] == "elicitation/create"
            return psutil.Process(server.pid).memory_maps(grouped=False)

        # The allocator's arenas, whose number follows the cores, are reserved without access.
        before, after = (
            sum(one.size for one in ask(numbers) if "w" in one.perms)
            for numbers in ([1], range(2, served.MAX_RUNNING + 1))
        )
        assert after - before < 2**30
        server.say(id="more", method="tools/call", params={"name": "Write", "arguments": WRITE})
        assert "256 calls are under way" in server.hear()["result"]["content"][0]["text"]


def test_a_secret_is_never_asked_for_in_a_form(runtime):
    person, question = Person(key="hunter2"), {"id": "key", "question": "Key?", "isSecret": True}
    result = within(runtime, calling("request_user_input", {"questions": [question]}), elicitation_callback=person)
    assert result.code == "permission_denied" and not person.forms


def test_the_plan_outlasts_its_call(runtime, host):
    plan = [{"step": "Read", "status": "pending"}]
    within(runtime, calling("update_plan", {"plan": plan}))
    assert host.plan == plan


def test_text_that_is_not_unicode_can_be_sent(runtime):
    class Odd(ToolExecutor):
        name, description, capability, confinement = "odd", "Odd.", "fs.read", "none"
        parse = dict

        def run(self, arguments, context):
            return ToolResult("caf\udce9", structured={"path": "caf\udce9"})

    runtime.register(Odd())
    result = within(runtime, calling("odd", {}), validate_tool_results=False)
    assert result == ToolResult("caf?", structured={"path": "caf?"})


@pytest.mark.parametrize(("depth", "is_kept"), [(190, True), (300, False)])
def test_a_result_nested_too_deeply_to_send_keeps_its_text(runtime, depth, is_kept):
    nested = {"result": json.loads("[" * depth + "]" * depth)}

    class Deep(ToolExecutor):
        name, description, capability, confinement = "deep", "Deep.", "fs.read", "none"
        parse = dict

        def run(self, arguments, context):
            return ToolResult("Done.", structured=nested)

    runtime.register(Deep())
    result = within(runtime, calling("deep", {}), validate_tool_results=False)
    assert result == ToolResult("Done.", structured=nested if is_kept else None)
