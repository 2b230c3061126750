import json

import pytest

from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import Budget
from tests.mock_model import Answer, MockModel
from tests.providers.asking import ask_many, ask_once, error_of, in_turn, sampling

PATH = "suite/replies.jsonl"
HEADER = b'{"format":"forge-recording","version":1}\n'


@pytest.fixture
def record(connect):
    def record(mock, **live):
        others = {"live": ProviderConfig(base_url=mock.url, model="small", **live)}
        return connect(api="replay", recording=PATH, record="live", others=others)

    return record


@pytest.fixture
def replay(connect, tmp_path):
    def replay(data=None, **settings):
        recordings = {PATH: data or (tmp_path / PATH).read_bytes()}
        return connect(api="replay", recording=PATH, recordings=recordings, budget=Budget(0, 0), **settings)

    return replay


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_recording_replays_with_the_server_gone(record, replay, api):
    with MockModel(lambda _: Answer("two\u2028lines\n\ud800", finish="length", model="small-2")) as mock:
        live = await ask_once(record(mock, api=api))
    again = await ask_once(models := replay(), side="candidate")
    assert (again.text, again.model, again.truncated, again.input_tokens) == (live.text, "small-2", True, 10)
    assert (models.usage.replayed, models.usage.calls) == (1, 0)


async def test_a_recording_is_sorted_grows_and_holds_no_prompt_or_address(record, tmp_path):
    with MockModel() as mock:
        await ask_many(record(mock), 5)
        await ask_once(record(mock), "private words, yes")
    header, *lines = (tmp_path / PATH).read_bytes().splitlines(keepends=True)
    assert header == HEADER
    assert lines == sorted(lines)
    assert sorted(json.loads(line)["text"] for line in lines) == [*"01234", "yes"]
    assert not any(b"private" in line or b"127.0.0.1" in line for line in lines)


async def test_replies_before_a_failure_are_kept(record, replay):
    with MockModel(in_turn("kept", Answer(status=401))) as mock:
        await ask_many(record(mock, concurrency=1), 2)
    assert (await ask_once(replay(), "say 0")).text == "kept"


async def test_a_request_that_was_not_recorded_says_how_to_run_live(record, replay):
    with MockModel() as mock:
        await ask_once(record(mock))
    for error in (await error_of(replay(), "say no"), await error_of(replay(params={"seed": 1}))):
        assert error.code == Code.PROVIDER_ERROR
        assert "no recorded replies" in error.message
        assert "base_url" in error.hint


async def test_a_sampled_reply_stands_only_for_its_own_repeat(record, replay):
    with MockModel(sampling()) as mock:
        await ask_once(record(mock), "warm")
        await ask_once(record(mock, params={"temperature": 0}), "cold")
    assert (await ask_once(replay(), "cold", repeat=3)).text == "sample-1"
    assert "no recorded replies" in (await error_of(replay(), "warm", repeat=3)).message


async def test_the_frozen_bytes_answer_and_not_the_working_file(record, replay, tmp_path):
    with MockModel() as mock:
        await ask_once(record(mock))
    frozen = (tmp_path / PATH).read_bytes().replace(b'"yes"', b'"frozen"').replace(b"\n", b"\r\n")
    assert (await ask_once(replay(frozen))).text == "frozen"


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b'{"input": "a case file"}', "line 1: not the header"),
        (HEADER.replace(b"1", b"2"), "not a version 1"),
        (HEADER + b"<<<<<<< HEAD\n", "line 2: not JSON"),
        (HEADER + b'\n{"request": "a"}\n', "line 3: the key 'text' is missing"),
    ],
)
def test_a_damaged_recording_is_named_and_never_recorded_over(record, replay, tmp_path, data, named):
    with pytest.raises(ForgeError, match=named):
        replay(data)
    (tmp_path / PATH).parent.mkdir()
    (tmp_path / PATH).write_bytes(data)
    with MockModel() as mock, pytest.raises(ForgeError, match=named):
        record(mock)


def test_a_recording_is_not_written_through_a_link_out_of_the_workspace(record, tmp_path, tmp_path_factory):
    (tmp_path / "suite").symlink_to(tmp_path_factory.mktemp("outside"))
    with MockModel() as mock, pytest.raises(ForgeError, match="links out"):
        record(mock)


def test_a_missing_recording_or_live_provider_is_named(connect):
    with pytest.raises(ForgeError, match="is missing"):
        connect(api="replay", recording=PATH)
    with pytest.raises(ForgeError, match="not a live provider"):
        connect(api="replay", recording=PATH, record="default")
