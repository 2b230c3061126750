import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import trustme

from forge.protocol.conversation import Message, ToolCall
from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import chat as chat_module
from forge.providers import streaming
from forge.providers.chat import Chat
from tests.mock_model import Answer, MockModel, last_word
from tests.providers.asking import in_turn
from tests.providers.chatting import HELLO, WEATHER, Heard, chat_with, each_api, failure_of, reply_from, until

CALLS = [("get_weather", {"city": "Oslo"}), ("get_weather", '{"city": "Ro'), ("now", "")]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@each_api
async def test_text_arrives_in_pieces_and_calls_arrive_whole(api):
    answer = Answer("Grüße 🙂 all", tools=CALLS, thinking="hidden", input_tokens=1000, output_tokens=50, model="s-1")
    with MockModel(lambda _: answer) as mock:
        reply, heard = await reply_from(mock, api, tools=[WEATHER], prices={"input": 1, "output": 20})
    assert (heard, reply.message.text) == (["Grüß", "e 🙂 ", "all"], answer.text)
    assert reply.message.tool_calls == (
        ToolCall(id="call-1", name="get_weather", arguments='{"city": "Oslo"}'),
        ToolCall(id="call-2", name="get_weather", arguments='{"city": "Ro'),
        ToolCall(id="call-3", name="now", arguments="{}"),
    )
    assert (reply.model, reply.input_tokens, reply.output_tokens, reply.truncated) == ("s-1", 1000, 50, False)
    assert reply.cost == pytest.approx(0.002)
    assert mock.requests[0].body["tools"] == [getattr(WEATHER, api)()]
    assert Message.model_validate_json(reply.message.to_bytes()) == reply.message


@each_api
async def test_a_server_that_ignores_stream_gives_the_same_reply_in_one_piece(api):
    answers = [Answer("Hello there", tools=CALLS[:1], thinking="hm", streams=streams) for streams in (True, False)]
    with MockModel(in_turn(*answers)) as mock:
        (streamed, _), (whole, heard) = [await reply_from(mock, api) for _ in answers]
    assert (whole, heard, whole.cost) == (streamed, ["Hello there"], None)


@each_api
async def test_a_call_cut_off_before_its_arguments_is_not_made_to_look_whole(api):
    with MockModel(lambda _: Answer(tools=[("erase", "")], finish="length")) as mock:
        reply, _ = await reply_from(mock, api)
    assert (reply.truncated, reply.message.tool_calls[0].arguments) == (True, "")


@each_api
@pytest.mark.parametrize(
    ("ending", "said"),
    [("eof", "broke off"), ("reset", "broke off"), ("error", "Overloaded"), ("hang", "did not answer within 0.5 s")],
)
async def test_a_stream_that_fails_midway_is_neither_a_reply_nor_repeated(api, ending, said):
    with MockModel(lambda _: Answer("Half", tools=CALLS[:1], ending=ending)) as mock:
        error = await failure_of(reply_from(mock, api, **({"timeout": 0.5} if ending == "hang" else {})))
    assert (error.code, len(mock.requests)) == ("provider_error", 1)
    assert said in error.message
    assert "saved" not in error.hint


@each_api
async def test_a_stream_may_outlast_the_timeout_while_it_keeps_talking(api):
    with MockModel(lambda _: Answer("x" * 60, chunk=1, gap=0.02)) as mock:
        assert (await reply_from(mock, api, timeout=1))[0].message.text == "x" * 60


@each_api
@pytest.mark.parametrize("event", [b"data: [DONE]\n\n", b"data: {\n\n", b"data: 7\n\n", b"<html>"])
async def test_a_stream_without_a_reply_is_an_error(api, event):
    with MockModel(lambda _: Answer(events=[event])) as mock:
        assert (await failure_of(reply_from(mock, api))).code == "provider_error"


@each_api
async def test_each_refusal_is_reported_and_then_retried(api):
    refusals = [*(Answer("busy", status=status) for status in (429, 503, 529)), Answer(events=[OVERLOADED])]
    reasons = Heard()
    with MockModel(in_turn(*refusals, "hello")) as mock:
        _, heard = await reply_from(mock, api, on_retry=reasons)
    assert "".join(heard) == "hello"
    for word, reason in zip(["429", "503", "529", "overloaded"], reasons, strict=True):
        assert word in reason


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status=status) for status in (400, 408, 500, 502, 504)),
        Answer(hang_up=True),
        Answer(body=b"{}"),
        Answer("insufficient_quota", status=429),
    ],
)
async def test_a_request_that_may_have_been_taken_or_cannot_succeed_is_not_retried(answer):
    with MockModel(in_turn(answer, "hello")) as mock:
        assert (await failure_of(reply_from(mock))).code == "provider_error"
    assert len(mock.requests) == 1


async def test_retries_end_at_the_providers_limit():
    reasons = Heard()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = SimpleNamespace(url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        error = await failure_of(reply_from(nobody, on_retry=reasons, retries=2))
    assert (len(reasons), error.details["attempts"]) == (2, 3)


async def test_an_error_event_does_not_repeat_the_key(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sk-made-up")
    with MockModel(lambda _: Answer(events=[{"error": {"message": "bad sk-made-up"}}])) as mock:
        error = await failure_of(reply_from(mock, api_key_env="MODEL_KEY"))
    assert mock.requests[0].headers["authorization"] == "Bearer sk-made-up"
    assert error.message.endswith("bad [key]")


@each_api
@pytest.mark.parametrize("answer", [Answer("Half", ending="hang"), Answer(delay=600)], ids=["midway", "silent"])
async def test_cancelling_closes_the_connection_and_the_chat_goes_on(api, answer):
    heard = Heard()
    with MockModel(in_turn(answer, "hello")) as mock:
        async with chat_with(mock, api) as chat:
            task = asyncio.create_task(chat.reply(HELLO, (), heard))
            await until(lambda: mock.requests and "".join(heard) == answer.text)
            task.cancel()
            await until(lambda: mock.abandoned)
            assert (await chat.reply(HELLO, (), heard)).message.text == "hello"
    assert task.cancelled()


async def test_a_listeners_own_error_passes_through_and_closes_the_connection():
    async def deaf(_):
        raise ValueError("mine")

    with MockModel(lambda _: Answer("Half", ending="hang")) as mock:
        async with chat_with(mock) as chat:
            with pytest.raises(ValueError, match="mine"):
                await chat.reply(HELLO, (), deaf)
            await until(lambda: mock.abandoned)


@pytest.mark.parametrize("objects", [1, 200])
async def test_two_hundred_streams_are_open_at_once_and_never_mix(objects):
    heard = [Heard() for _ in range(200)]
    with MockModel(lambda body: Answer(last_word(body) * 5, chunk=2, gap=0.001, ending="hang")) as mock:
        async with AsyncExitStack() as stack:
            chats = [await stack.enter_async_context(chat_with(mock)) for _ in range(objects)]
            asking = (chats[n % objects].reply([Message(role="user", text=f"<{n}>")], (), heard[n]) for n in range(200))
            tasks = list(map(asyncio.create_task, asking))
            await until(lambda: ["".join(pieces) for pieces in heard] == [f"<{n}>" * 5 for n in range(200)])
            assert mock.in_flight == 200
            for task in tasks:
                task.cancel()
            await until(lambda: mock.abandoned == 200)


async def test_size_limits_hold_in_both_directions(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_STREAM_BYTES", 1 << 20)
    monkeypatch.setattr(chat_module, "MAX_REQUEST_BYTES", 1 << 20)
    with MockModel(lambda _: Answer("x" * (1 << 20), chunk=1 << 16, ending="hang")) as mock:
        assert "reply of over 1 MiB" in (await failure_of(reply_from(mock))).message
        error = await failure_of(reply_from(mock, messages=[Message(role="user", text="x" * (1 << 20))]))
    assert (error.code, len(mock.requests)) == ("validation", 1)


async def test_one_event_past_the_limit_is_named_as_too_large_and_not_as_a_passing_fault(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_REPLY_BYTES", 1 << 20)
    with MockModel(lambda _: Answer("x" * (1 << 20), chunk=1 << 20)) as mock:
        error = await failure_of(reply_from(mock))
    assert ("reply of over 1 MiB" in error.message, error.retryable) == (True, False)


async def test_events_may_be_cut_anywhere_and_lie_among_comments():
    event = '{"choices": [{"delta": {"content": "é\u2028"},\r\ndata:"finish_reason": "stop"}]}'
    data = f": waiting\r\n\r\nevent: ping\r\n\r\ndata: {event}\r\n\r\n".encode()
    with MockModel(lambda _: Answer(events=[bytes([byte]) for byte in data], gap=0.001)) as mock:
        reply, heard = await reply_from(mock, prices={"input": 1, "output": 1})
    assert (heard, reply.cost) == (["é\u2028"], None)


async def test_a_redirect_is_not_followed_and_a_local_server_needs_no_proxy(monkeypatch):
    with MockModel() as other, MockModel(lambda _: Answer(status=307, headers={"location": other.url})) as mock:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{other.port}")
        assert "no redirect" in (await failure_of(reply_from(mock))).hint
    assert not other.requests


async def test_tls_trusts_only_known_roots(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    with MockModel(tls=context) as mock:
        error = await failure_of(reply_from(mock))
        assert ("SSL_CERT_FILE" in error.hint, error.details["attempts"], mock.requests) == (True, 1, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
        assert (await reply_from(mock))[0].message.text == "hello"


async def test_bytes_that_were_not_utf8_are_not_sent_as_surrogates():
    with MockModel() as mock:
        reply, _ = await reply_from(mock, messages=[Message(role="user", text="caf\udce9")])
    assert reply.message.text == "caf?"


def test_the_context_window_comes_from_the_settings_or_the_price_list(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    settings = [{}, {"context_window": 4096}, {"base_url": "http://127.0.0.1/v1"}]
    windows = [Chat("main", ProviderConfig(model="gpt-4o-mini", **more)).context_window for more in settings]
    assert windows == [128_000, 4096, None]


def test_a_replay_cannot_chat():
    with pytest.raises(ForgeError, match="cannot hold a conversation"):
        Chat("main", ProviderConfig(api="replay", recording="r.jsonl"))


async def test_a_reply_that_anthropic_says_to_discard_gives_no_tool_call():
    block = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    body = {"content": [block], "stop_reason": "schema_enforcement_failed"}
    with MockModel(lambda _: Answer(body=body, streams=False)) as mock:
        async with chat_with(mock, "anthropic") as chat:
            with pytest.raises(ForgeError, match="without a reply"):
                await chat.reply(HELLO, (), Heard())
