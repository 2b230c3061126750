import asyncio
import dataclasses
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.providers.cache import MAX_AGE, Cache, Entry
from tests.mock_model import Answer, MockModel, last_word
from tests.providers.asking import ask, ask_many, ask_once, in_turn, sampling

COLD = {"temperature": 0}
RUN = """
import asyncio, pathlib, sys
from forge.protocol.provider import ProviderConfig
from forge.providers import Budget, Models

async def main(url, folder, run):
    configs, folder = {"default": ProviderConfig(base_url=url, model="small")}, pathlib.Path(folder)
    m = Models(configs, root=folder, recordings={}, cache_dir=folder, run=run, reuse=False, budget=Budget())
    async with m:
        for n in range(100):
            reply = await m.complete("default", [{"role": "user", "content": f"say {n}"}], side="baseline", repeat=0)
            print(reply.text, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


def start(mock, folder, run):
    return subprocess.Popen([sys.executable, "-c", RUN, mock.url, folder / "cache", run], stdout=subprocess.PIPE)


def entry(text):
    return Entry("run", "baseline", True, 0.5, None, text.encode())


async def test_a_rerun_makes_no_call_and_keeps_the_original_figures(connect):
    with MockModel() as mock:
        first = await ask_once(connect(mock, prices={"input": 1, "output": 2}))
        again = await ask_once(models := connect(mock))
    assert again == dataclasses.replace(first, cached=True)
    assert (len(mock.requests), models.usage.calls, models.usage.cached, models.usage.cost) == (1, 0, 1, 0)


async def test_any_difference_in_request_endpoint_or_repeat_is_a_new_call(connect):
    answer = sampling()
    with MockModel(answer) as mock, MockModel(answer) as other:
        replies = [
            await ask_once(connect(mock, params=COLD)),
            await ask_once(connect(mock, params=COLD), "say no"),
            await ask_once(connect(mock, params=COLD), repeat=1),
            await ask_once(connect(mock, params=COLD), params={"seed": 1}),
            await ask_once(connect(mock, params=COLD, model="large")),
            await ask_once(connect(other, params=COLD)),
        ]
    assert len({reply.text for reply in replies}) == len(replies)


@pytest.mark.parametrize(("params", "shared"), [({}, False), ({"temperature": 0.7}, False), (COLD, True)])
async def test_a_winners_replies_become_the_baseline_only_at_temperature_zero(connect, params, shared):
    with MockModel(sampling()) as mock:
        winner = await ask_once(connect(mock, params=COLD if params else {}), side="candidate", params=params)
        baseline = await ask_once(connect(mock, params=COLD if params else {}), side="baseline", params=params)
    assert (winner.text == baseline.text) is shared


@pytest.mark.parametrize(("reuse", "calls"), [(True, 1), (False, 2)])
async def test_identical_requests_in_flight_are_paid_once(connect, reuse, calls):
    with MockModel(lambda _: Answer("yes", delay=0.02)) as mock:
        async with connect(mock, params=COLD, reuse=reuse) as models:
            await asyncio.gather(*(ask(models, side=side) for side in ["baseline", "candidate"] * 4))
    assert (len(mock.requests), models.usage.calls, models.usage.cached) == (calls, calls, 8 - calls)


async def test_without_reuse_a_run_reads_only_its_own_replies(connect):
    with MockModel(sampling()) as mock:
        texts = [(await ask_once(connect(mock, run=run, reuse=False))).text for run in "aba"]
        texts += [(await ask_once(connect(mock, run=run))).text for run in "ac"]
    assert texts == ["sample-0", "sample-1", "sample-0", "sample-0", "sample-1"]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("answer", "reused"),
    [
        (Answer("billing", finish="length", output_tokens=8), True),
        (Answer(tool=("look", {})), True),
        (Answer("bill", finish="length", output_tokens=3), False),
        (Answer("", finish="length", output_tokens=8), False),
        (Answer(" \n"), False),
        (Answer("I cannot", finish="content_filter"), False),
    ],
)
async def test_only_whole_replies_reach_another_run_but_all_resume_their_own(connect, api, answer, reused):
    with MockModel(lambda _: answer) as mock:
        first, resumed, other = [
            await ask_once(connect(mock, api=api, params={"max_tokens": 8}, run=run)) for run in "aab"
        ]
    assert (first.cached, resumed.cached, other.cached) == (False, True, reused)
    assert first.truncated == resumed.truncated == (answer.finish == "length")


async def test_a_failure_is_not_cached(connect):
    with MockModel(in_turn(Answer(status=401), "yes")) as mock:
        [error] = await ask_many(connect(mock, run="a"), 1)
        [reply] = await ask_many(connect(mock, run="a"), 1)
    assert (error.details["status"], reply.text) == (401, "yes")


async def test_a_killed_run_resumes_without_paying_again(connect, tmp_path):
    with MockModel(lambda body: Answer(last_word(body), delay=30 if len(mock.requests) == 41 else 0)) as mock:
        with start(mock, tmp_path, "a") as process:
            while len(mock.requests) < 41 and process.poll() is None:
                await asyncio.sleep(0.01)
            process.kill()
        replies = await ask_many(models := connect(mock, run="a", reuse=False), 100)
    assert [reply.text for reply in replies] == [str(n) for n in range(100)]
    assert (models.usage.cached, models.usage.calls) == (40, 60)


async def test_processes_share_a_new_cache(connect, tmp_path):
    with MockModel() as mock:
        processes = [start(mock, tmp_path, run) for run in "abc"]
        assert [len(process.communicate()[0].split()) for process in processes] == [100] * 3
        for run in "abc":
            await ask_many(connect(mock, run=run, reuse=False), 100)
    assert len(mock.requests) == 300


def test_entries_expire_and_are_deleted(tmp_path):
    for now, key in ((0, b"old"), (10, b"new")):
        with closing(Cache(tmp_path, clock=lambda now=now: now)) as cache:
            cache.add(key, entry("yes"))
    now = MAX_AGE + 5
    with closing(Cache(tmp_path, clock=lambda: now)) as cache:
        assert (cache.entries(b"old"), cache.entries(b"new")) == ([], [entry("yes")])
        now += 10
        assert cache.entries(b"new") == []
    with closing(sqlite3.connect(next(tmp_path.glob("*.sqlite")))) as database:
        assert database.execute("SELECT key FROM replies").fetchall() == [(b"new",)]


@pytest.fixture(scope="module")
def cache_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with closing(Cache(folder)) as cache:
        for n in range(20):
            cache.add(b"key-%d" % n, entry(f"answer {n}"))
    return next(folder.glob("*.sqlite"))


@given(st.data())
def test_a_damaged_cache_misses_but_never_lies_or_crashes(cache_file, data):
    damaged = bytearray(cache_file.read_bytes())
    used = [offset for offset, byte in enumerate(damaged) if byte or offset < 100]
    for offset in data.draw(st.lists(st.sampled_from(used), max_size=4)):
        damaged[offset] ^= data.draw(st.integers(1, 255))
    size = data.draw(st.just(len(damaged)) | st.integers(0, len(damaged)))
    with tempfile.TemporaryDirectory() as folder, closing(Cache(Path(folder))) as cache:
        Path(folder, cache_file.name).write_bytes(damaged[:size])
        for n in range(20):
            assert set(cache.entries(b"key-%d" % n)) <= {entry(f"answer {n}")}
        cache.add(b"later", entry("yes"))
        assert set(cache.entries(b"later")) <= {entry("yes")}


async def test_a_cache_of_garbage_is_replaced(connect, tmp_path):
    with MockModel() as mock:
        await ask_once(connect(mock))
        next((tmp_path / "cache").glob("*.sqlite")).write_bytes(b"garbage" * 1000)
        assert [(await ask_once(connect(mock))).cached for _ in range(2)] == [False, True]
