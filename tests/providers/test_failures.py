import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from forge.protocol.errors import Code, ForgeError
from forge.providers.server import MAX_REPLY_BYTES
from forge.providers.throttle import QUIET_SECONDS, Throttle
from tests.mock_model import Answer, MockModel, last_word
from tests.providers.asking import ask, ask_many, ask_once, error_of, in_turn

QUOTA = {"error": {"message": "You exceeded your quota.", "code": "insufficient_quota"}}


@pytest.mark.parametrize(
    ("answer", "said", "cure"),
    [
        (Answer("Bad key.", status=401), "Bad key.", "api_key_env"),
        (Answer("Not yours.", status=403), "Not yours.", "api_key_env"),
        (Answer(status=404, body=b"<h1>Lost</h1>"), "Lost", "/v1"),
        (Answer(status=429, body=QUOTA), "exceeded your quota", "quota"),
        (Answer("Later.", status=429, headers={"retry-after": 3600}), "3600 s", "later"),
        (Answer("No.", status=500, headers={"x-should-retry": "false"}), "No.", "later"),
    ],
)
async def test_a_lasting_failure_is_not_retried_and_stops_the_queue(connect, answer, said, cure):
    with MockModel(lambda _: answer) as mock:
        errors = await ask_many(connect(mock, concurrency=2), 20)
    # The first answer can arrive before the second request leaves.
    assert len(mock.requests) in (1, 2)
    for error in errors:
        assert (error.code, error.origin, error.details["status"]) == (Code.PROVIDER_ERROR, "provider", answer.status)
        assert str(answer.status) in error.message
        assert said in error.message
        assert cure in error.hint


async def test_one_refused_request_does_not_stop_the_others(connect):
    with MockModel(in_turn(Answer("Too long.", status=400), "fine")) as mock:
        first, second = await ask_many(connect(mock, concurrency=1), 2)
    assert "Too long." in first.message
    assert second.text == "fine"


async def test_the_servers_words_are_bounded_and_hold_no_key_or_escapes(connect, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    with MockModel(lambda _: Answer("\x1b[2Jwrong made-up-key " * 5000, status=401)) as mock:
        error = await error_of(connect(mock, api_key_env="MY_KEY"))
    assert "wrong [key]" in error.message
    assert "made" not in str(error.to_json())
    assert error.message.isprintable()
    assert len(error.message) < 500


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Sign in</html>",
        b"[" * 5000,
        b'{"choices": [{"message": {"content": "cut',
        {"error": {"message": "Upstream failed."}},
        {"choices": [], "content": ""},
        {"choices": [{"message": {}}], "content": None},
        {"choices": [{"message": {"content": "half"}, "finish_reason": "error"}]},
        {"content": [{"type": "text", "text": "half"}], "stop_reason": "server_timeout"},
        {"choices": [{"message": {"content": ""}}], "content": [], "error": "Upstream failed."},
    ],
    ids=lambda body: str(body)[:40],
)
async def test_a_200_that_is_no_reply_is_an_error_and_not_an_empty_answer(connect, api, body):
    with MockModel(lambda _: Answer(body=body)) as mock:
        error = await error_of(connect(mock, api=api))
    assert "without a reply" in error.message


async def test_an_endless_reply_is_refused(connect):
    with MockModel(lambda _: Answer(body=b" " * (MAX_REPLY_BYTES + 1))) as mock:
        assert "32 MiB" in (await error_of(connect(mock))).message


async def test_a_long_reply_arrives_whole(connect):
    with MockModel(lambda _: "word " * 500_000) as mock:
        assert (await ask_once(connect(mock))).text == "word " * 500_000


async def test_passing_failures_are_retried_and_counted(connect):
    faults = [Answer(body=b"?"), Answer(delay=30), Answer(status=500), Answer(status=429), Answer(hang_up=True)]
    with MockModel(in_turn(*faults, "yes")) as mock:
        reply = await ask_once(models := connect(mock, timeout=0.5))
    assert reply.text == "yes"
    assert models.usage.retries == {"bad_reply": 1, "timeout": 1, "500": 1, "429": 1, "disconnect": 1}
    assert models.usage.calls == 1


@pytest.mark.parametrize("status", [429, 500, 529])
async def test_retries_are_bounded(connect, status):
    with MockModel(lambda _: Answer(status=status)) as mock:
        error = await error_of(connect(mock, retries=3))
    assert len(mock.requests) == error.details["attempts"] == 4


@pytest.mark.parametrize(("retries", "attempts"), [(6, 6), (4, 5)])
async def test_failures_of_one_kind_do_not_spend_the_few_retries_of_another(connect, retries, attempts):
    with MockModel(in_turn(*[Answer(status=500)] * 3, Answer(body=b"?"))) as mock:
        error = await error_of(connect(mock, retries=retries))
    assert f"without a reply ({attempts} attempts)" in error.message


async def test_a_request_that_others_always_crowd_out_ends_at_fifty_attempts(connect, monkeypatch):
    monkeypatch.setattr("forge.providers.endpoint.FIRST_BACKOFF", 0)
    # As if another request had succeeded whenever it looks.
    monkeypatch.setattr(Throttle, "successes", property(lambda _: time.monotonic_ns(), lambda *_: None), raising=False)
    with MockModel(lambda _: Answer(status=429)) as mock:
        assert "(50 attempts)" in (await error_of(connect(mock, retries=1))).message


async def test_a_silent_server_times_out(connect):
    with MockModel(lambda _: Answer(delay=30)) as mock:
        error = await error_of(connect(mock, timeout=0.05))
    assert "within 0.05 s (3 attempts)" in error.message


async def test_a_refused_connection_gets_few_retries(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        error = await error_of(connect(model="small", base_url=url, retries=20))
    assert f"{url} could not be reached (4 attempts)" in error.message
    assert "refused" in error.message


@pytest.mark.parametrize("headers", [{"retry-after": "0.2"}, {"retry-after-ms": "200", "retry-after": "100"}])
async def test_retry_after_holds_back_every_request(connect, headers):
    arrivals = []

    def answer(_):
        arrivals.append(time.monotonic())
        return Answer(status=429, headers=headers) if len(arrivals) == 1 else "yes"

    with MockModel(answer) as mock:
        await ask_many(connect(mock, concurrency=1), 3)
    assert len(arrivals) == 4
    assert arrivals[1] - arrivals[0] >= 0.2


async def test_retry_after_may_be_a_date_or_nonsense(connect):
    values = ["soon", "-5", "nan", formatdate(0, usegmt=True), formatdate(time.time() + 9000, usegmt=True)]
    with MockModel(in_turn(*(Answer(status=429, headers={"retry-after": value}) for value in values))) as mock:
        error = await error_of(connect(mock))
    assert "asked for a wait of 8" in error.message or "asked for a wait of 9" in error.message
    assert len(mock.requests) == len(values)


async def test_concurrency_is_a_ceiling(connect):
    with MockModel(lambda body: Answer(last_word(body), delay=0.05)) as mock:
        replies = await ask_many(connect(mock, concurrency=3), 9)
    assert [reply.text for reply in replies] == [str(n) for n in range(9)]
    assert mock.most_in_flight == 3


async def test_concurrency_falls_to_what_the_server_takes(connect):
    def answer(body):
        return Answer(status=429) if mock.in_flight > 4 else Answer(last_word(body), delay=0.01)

    with MockModel(answer) as mock:
        replies = await ask_many(models := connect(mock, concurrency=64), 200)
    assert [reply.text for reply in replies] == [str(n) for n in range(200)]
    assert 0 < models.usage.retries["429"] < 130


async def test_concurrency_returns_after_a_quiet_spell():
    now = 0.0
    throttle = Throttle(6, clock=lambda: now)
    async with throttle:
        throttle.overloaded(pause=0)
    limits = []
    for _ in range(8):
        throttle.succeeded()
        limits.append(throttle.limit)
        now += QUIET_SECONDS / 2
    assert limits == [1, 1, 2, 2, 4, 4, 6, 6]


async def test_a_cancelled_call_frees_its_place_and_those_who_joined_it(connect):
    with MockModel(in_turn(Answer(delay=30), "yes")) as mock:
        async with connect(mock, concurrency=1) as models:
            first, second = asyncio.create_task(ask(models)), asyncio.create_task(ask(models))
            while not mock.requests:
                await asyncio.sleep(0.005)
            first.cancel()
            assert (await second).text == "yes"


async def test_a_cache_that_cannot_be_written_is_a_storage_error(connect, tmp_path):
    (tmp_path / "cache").write_text("in the way")
    with MockModel() as mock, pytest.raises(ForgeError) as caught:
        await ask_once(connect(mock))
    assert caught.value.code == Code.STORAGE_ERROR
    assert not mock.requests
