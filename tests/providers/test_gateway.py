import asyncio
import json
import ssl
import sys
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
import trustme

from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import Budget
from forge.providers.gateway import Gateway
from forge.providers.grant import MAX_CALLS_PER_CASE
from forge.providers.peer import MAX_BODY_BYTES, MAX_HEAD_BYTES
from tests.mock_model import Answer, MockModel
from tests.providers.asking import in_turn, sampling
from tests.providers.chatting import until

MESSAGES = [{"role": "user", "content": "say yes"}]
ASK = {"model": "the-programs-own", "messages": MESSAGES}
WITH_TOOL = Answer("Lööking.\n\n", tool=("look", {"city": "Oslo"}))


@asynccontextmanager
async def in_case(models, provider="default", hosts=()):
    async with models, Gateway(models, provider, hosts) as gateway:
        grant = gateway.grant()
        grant.begin(side="candidate", repeat=0)
        yield gateway, grant


async def exchange(gateway, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    try:
        writer.write(data)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.transport.abort()
    return int(head.split()[1]) if head else None, body.decode()


def post(gateway, grant, body=ASK, target="/v1/chat/completions", header=None, method="POST"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    header = header or f"Authorization: Bearer {grant.env['OPENAI_API_KEY']}"
    head = f"{method} {target} HTTP/1.1\r\nHost: x\r\n{header}\r\nConnection: close\r\nContent-Length: {len(data)}"
    return exchange(gateway, f"{head}\r\n\r\n".encode() + data)


async def run_program(code, env):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, env=env, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode().split()


async def test_an_unchanged_openai_program_runs_on_the_pinned_model_without_the_key(connect, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up")
    code = f"import openai; print(openai.OpenAI().chat.completions.create(**{ASK}, temperature=1, seed=7,\
 max_completion_tokens=99).choices[0].message.content)"
    with MockModel() as mock:
        models = connect(mock, api_key_env="MY_KEY", params={"temperature": 0, "max_tokens": 8})
        async with in_case(models, hosts=[f"127.0.0.1:{mock.port}"]) as (_, grant):
            assert await run_program(code, grant.env) == ["yes"]
            assert [reply.text for reply in grant.end()] == ["yes"]
    [(body, headers, _)] = mock.requests
    assert body == {"model": "small", "messages": MESSAGES, "temperature": 0, "max_tokens": 8, "seed": 7}
    assert headers["authorization"] == "Bearer made-up"
    assert "made-up" not in str(grant.env)


async def test_the_openai_sdk_streams_text_tool_calls_and_usage(connect):
    from openai import AsyncOpenAI

    with MockModel(lambda _: WITH_TOOL) as mock:
        async with (
            in_case(connect(mock, params={"max_tokens": 8})) as (_, grant),
            AsyncOpenAI(base_url=grant.env["OPENAI_BASE_URL"], api_key=grant.env["OPENAI_API_KEY"]) as client,
        ):
            assert [model.id async for model in client.models.list()] == ["small"]
            async with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
                streamed = await stream.get_final_completion()
            for completion in (streamed, await client.chat.completions.create(**ASK)):
                message = completion.choices[0].message
                assert (message.content, completion.usage.total_tokens) == (WITH_TOOL.text, 12)
                assert json.loads(message.tool_calls[0].function.arguments) == {"city": "Oslo"}

            async with client.responses.stream(model="m", input="hello") as stream:
                deltas = [event.delta async for event in stream if event.type.endswith(".delta")]
                streamed = await stream.get_final_response()
            assert deltas == [WITH_TOOL.text, '{"city": "Oslo"}']
            for response in (streamed, await client.responses.create(model="m", input="hello")):
                assert (response.output_text, response.output[1].name) == (WITH_TOOL.text, "look")
            assert len(grant.end()) == 4
    assert mock.requests[-1].body == {"model": "small", "input": "hello", "max_output_tokens": 8}
    assert not any("stream" in key for request in mock.requests for key in request.body)


async def test_the_anthropic_sdk_streams_thinking_text_and_tool_calls(connect):
    from anthropic import AsyncAnthropic

    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "text", "text": "Lööking."},
        {"type": "tool_use", "id": "call-1", "name": "look", "input": {"city": "Oslo"}},
    ]
    usage = {"input_tokens": 10, "output_tokens": 2}
    body = {"id": "1", "type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}
    with MockModel(lambda _: Answer(body={**body, "model": "small", "usage": usage})) as mock:
        async with (
            in_case(connect(mock, api="anthropic")) as (_, grant),
            AsyncAnthropic(base_url=grant.env["ANTHROPIC_BASE_URL"], api_key=grant.env["ANTHROPIC_API_KEY"]) as client,
        ):
            async with client.messages.stream(**ASK, max_tokens=9) as stream:
                assert [text async for text in stream.text_stream] == ["Lööking."]
                streamed = await stream.get_final_message()
            for message in (streamed, await client.beta.messages.create(**ASK, max_tokens=9, betas=["new-1"])):
                assert [block.model_dump(exclude_none=True) for block in message.content] == content
                assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", 2)
            assert len(grant.end()) == 2
    assert [request.headers.get("anthropic-beta") for request in mock.requests] == [None, "new-1"]


async def test_a_program_that_samples_gets_new_replies_and_a_rerun_gets_the_same_ones(connect):
    with MockModel(sampling()) as mock:
        for _ in range(2):
            async with in_case(connect(mock)) as (gateway, grant):
                for model in "aab":
                    await post(gateway, grant, {**ASK, "model": model})
                assert [reply.text for reply in grant.end()] == ["sample-0", "sample-1", "sample-2"]
    assert len(mock.requests) == 3


async def test_a_programs_calls_are_recorded_and_replayed_whole(connect, tmp_path):
    with MockModel(lambda _: WITH_TOOL) as mock:
        others = {"live": ProviderConfig(base_url=mock.url, model="small")}
        async with in_case(connect(api="replay", recording="r.jsonl", record="live", others=others)) as case:
            live = await post(*case)
    recordings = {"r.jsonl": (tmp_path / "r.jsonl").read_bytes()}
    async with in_case(connect(api="replay", recording="r.jsonl", recordings=recordings)) as case:
        assert await post(*case) == live
    assert "Oslo" in live[1]


@pytest.mark.parametrize(
    ("settings", "provider", "target", "named"),
    [
        ({}, "default", "/v1/chat/completions", "HTTP 401"),
        ({"budget": Budget(calls=0)}, "default", "/v1/chat/completions", "budget of 0"),
        ({}, "default", "/v1/messages", "speaks openai"),
        ({}, "default", "/v1/embeddings", "does not serve"),
        ({}, None, "/v1/chat/completions", "no provider"),
    ],
)
async def test_a_failure_that_the_program_swallows_still_ends_the_case(connect, settings, provider, target, named):
    with MockModel(lambda _: Answer(status=401)) as mock:
        async with in_case(connect(mock, **settings), provider) as (gateway, grant):
            bystander = gateway.grant()
            bystander.begin(side="baseline", repeat=0)
            status, body = await post(gateway, grant, target=target)
            assert status == 502
            assert named in body
            with pytest.raises(ForgeError, match=named):
                grant.end()
            assert bystander.end() == []


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ({"tools": [{"type": "function"}, {"type": "web_fetch_20250910"}]}, "web_fetch"),
        ({"tools": [{"type": "not_invented_yet"}]}, "not_invented_yet"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"mcp_servers": [{"name": "notes"}]}, "mcp_servers"),
        ({"api_base": "elsewhere"}, "api_base"),
        ({"plugins": [{"id": "web"}]}, "plugins"),
        ({"fallbacks": "default"}, "fallbacks"),
    ],
)
async def test_the_vendor_runs_a_tool_only_if_the_providers_params_say_so(connect, part, named):
    with MockModel() as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            assert (await post(gateway, grant, {**ASK, **part}))[0] == 502
            with pytest.raises(ForgeError, match=named):
                grant.end()
        assert not mock.requests
        async with in_case(connect(mock, params=part)) as case:
            assert (await post(*case, {**ASK, **part}))[0] == 200


async def test_tools_that_the_program_runs_itself_pass(connect):
    tools = [{"name": "look"}, {"type": "function"}, {"type": "bash_20250124"}]
    with MockModel() as mock:
        async with in_case(connect(mock)) as case:
            await post(*case, {**ASK, "tools": tools, "prompt_cache_key": "mine", "mcp_servers": []})
    assert mock.requests[0].body["tools"] == tools


async def test_calls_need_a_live_token_and_an_open_case(connect):
    with MockModel() as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            assert (await post(gateway, grant, header="Authorization: Bearer wrong"))[0] == 401
            assert grant.end() == []
            assert (await post(gateway, grant))[0] == 403
            grant.close()
            assert (await post(gateway, grant))[0] == 401
    assert not mock.requests


async def test_a_programs_own_mistakes_are_refused_without_costing_the_verdict(connect):
    with MockModel() as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            for body in (b"", b"[]", b'{"a": NaN}', b'{"a": 1e999}', b'{"a":' * 900 + b"1" + b"}" * 900):
                assert (await post(gateway, grant, body))[0] == 400
            assert (await post(gateway, grant, b" " * (MAX_BODY_BYTES + 1)))[0] == 413
            assert (await exchange(gateway, b"hello\r\n\r\n"))[0] == 400
            statuses = [(await post(gateway, grant))[0] for _ in range(MAX_CALLS_PER_CASE + 1)]
            assert statuses == [200] * MAX_CALLS_PER_CASE + [403]
            assert len(grant.end()) == len(mock.requests) == MAX_CALLS_PER_CASE


@pytest.mark.parametrize(("over", "status", "words"), [(0, 401, "API key"), (1, 431, "at most 64 KiB")])
async def test_headers_are_refused_from_the_first_byte_past_their_limit(connect, model, over, status, words):
    head = b"GET /v1/models HTTP/1.1\r\nHost: ".ljust(MAX_HEAD_BYTES + over - 4, b"x") + b"\r\n\r\n"
    async with in_case(connect(model)) as (gateway, _):
        answer = await exchange(gateway, head)
    assert (answer[0], words in answer[1]) == (status, True)


@pytest.mark.parametrize("sent", [0, 20, None], ids=["nothing", "half a head", "half a body"])
async def test_a_connection_that_falls_silent_is_closed(connect, model, monkeypatch, sent):
    monkeypatch.setattr("forge.providers.peer._IDLE_SECONDS", 0.05)
    async with in_case(connect(model)) as (gateway, grant):
        key = grant.env["OPENAI_API_KEY"]
        request = f"POST /v1/messages HTTP/1.1\r\nHost: x\r\nX-Api-Key: {key}\r\nContent-Length: 2\r\n\r\n{{"
        assert await exchange(gateway, request[:sent].encode()) == (None, "")


async def test_a_programs_unanswered_requests_share_one_limit_which_holds_back_no_other_program(connect, monkeypatch):
    monkeypatch.setattr("forge.providers.peer.MAX_HELD_BYTES", 2**20)
    large = json.dumps(ASK).encode().ljust(2**19 + 1)
    with MockModel(in_turn("yes", Answer(delay=30), "yes")) as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            assert (await post(gateway, grant, large))[0] == 200
            slow = asyncio.create_task(post(gateway, grant, large))
            await until(lambda: len(mock.requests) == 2)
            status, said = await post(gateway, grant, large)
            assert (status, "1 MiB together" in said) == (413, True)
            assert (await post(gateway, grant))[0] == 200
            (other := gateway.grant()).begin(side="baseline", repeat=1)
            assert (await post(gateway, other, large))[0] == 200
            assert len(grant.end()) == 2
            await slow


async def test_waiting_runs_only_while_a_call_is_outstanding(connect):
    with MockModel(lambda _: Answer("yes", delay=0.1)) as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            assert grant.waiting == 0
            call = asyncio.create_task(post(gateway, grant))
            while not mock.requests:
                await asyncio.sleep(0.001)
            during = grant.waiting
            await call
            after = grant.waiting
            await asyncio.sleep(0.01)
            assert 0 < during <= after == grant.waiting
            assert after >= 0.09
            grant.begin(side="candidate", repeat=1)
            assert grant.waiting == 0


async def test_a_call_does_not_outlive_its_case(connect):
    with MockModel(lambda _: Answer("late", delay=30)) as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            call = asyncio.create_task(post(gateway, grant))
            while not mock.requests:
                await asyncio.sleep(0.001)
            assert grant.end() == []
            assert await call == (None, "")


async def test_too_many_connections_cost_the_verdict_rather_than_another_programs_case(connect, monkeypatch):
    monkeypatch.setattr("forge.providers.gateway.MAX_CONNECTIONS", 0)
    with MockModel() as mock:
        async with in_case(connect(mock)) as (gateway, grant):
            assert await exchange(gateway, b"") == (None, "")
            with pytest.raises(ForgeError, match="connections"):
                grant.end()


async def test_a_program_reaches_declared_hosts_over_http_and_https(connect, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    page = Answer(body=b"reached", headers={"connection": "close"})
    with MockModel(lambda _: page) as plain, MockModel(lambda _: page, tls=context) as secure:
        code = f"from urllib.request import urlopen\nfor url in {[plain.url, secure.url]}:\
 print(urlopen(url + '?q=1', b'[1]').read().decode())"
        hosts = [f"127.0.0.1:{plain.port}", f"127.0.0.1:{secure.port}"]
        async with in_case(connect(plain), None, hosts) as (_, grant):
            env = {**grant.env, "SSL_CERT_FILE": str(tmp_path / "roots.pem")}
            assert await run_program(code, env) == ["reached", "reached"]
    [(body, headers, path)] = plain.requests
    assert (body, path, headers["host"]) == ([1], "/v1?q=1", hosts[0])
    assert "proxy-authorization" not in headers


@pytest.mark.parametrize(("method", "target"), [("POST", "http://127.0.0.1:{}/"), ("CONNECT", "127.0.0.1:{}")])
async def test_the_proxy_refuses_other_hosts_and_strangers(connect, method, target):
    with MockModel() as declared, MockModel() as other:
        async with in_case(connect(declared), hosts=[f"127.0.0.1:{declared.port}"]) as (gateway, grant):
            login = b64encode(f"forge:{grant.env['OPENAI_API_KEY']}".encode()).decode()
            header = f"Proxy-Authorization: Basic {login}"
            status, body = await post(gateway, grant, b"", target.format(other.port), header, method)
            assert status == 403
            assert "suite's hosts" in body
            assert (await post(gateway, grant, b"", target.format(declared.port), method=method))[0] == 407
    assert declared.requests == other.requests == []


@pytest.mark.parametrize("host", ["https://example.com", "*.example.com", "example.com:0", "example.com/x", ""])
def test_a_declared_host_is_a_name_and_perhaps_a_port(connect, host):
    with MockModel() as mock, pytest.raises(ForgeError, match=r"hosts\[1\]"):
        Gateway(connect(mock), None, [host])
