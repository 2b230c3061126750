"""One owner at a time: among processes, on a failing disk, and out of the tools' reach."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from forge import ForgeAgent, LocalForgeClient
from forge.protocol.session_commands import Command
from forge.session import doorway
from tests.mock_model import Answer, steps
from tests.refusals import refused
from tests.sessions.agents import ESCALATE, calls, furnished, in_loop, kinds, payloads, shell, turn, until

SWEEP = bool(os.environ.get("FORGE_TEST_SWEEP"))
CHECKOUT = Path(__file__).parents[2]
RACER = """
import asyncio, sys, forge

async def main(root, session, name, rounds):
    async with forge.LocalForgeClient(root) as client:
        print(flush=True)
        input()
        for number in range(int(rounds)):
            started = await client.start_turn(session, f"say {number}", f"turn {number}")
            await client.update_session_policy(session, {"max_steps": 7}, f"{name} {number}")
            print(started.seq, *[event.hash async for event in client.turn_events(session, started.seq)])

asyncio.run(main(*sys.argv[1:]))
"""
PRYING = """
import pathlib, socket, sys
folder = pathlib.Path(sys.argv[1])
for attempt in (
    lambda: (folder / "owner.token").read_bytes(),
    lambda: (folder / "log.jsonl").read_bytes(),
    lambda: socket.socket(socket.AF_UNIX).connect("way/owner.socket"),
):
    try:
        attempt()
        print("reached")
    except OSError:
        print("refused")
"""


def racer(place, session, name, rounds):
    command = [sys.executable, "-c", RACER, place.root, session, name, str(rounds)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def started(*racers):
    for one in racers:
        one.stdout.readline()
    for one in racers:
        print(file=one.stdin, flush=True)


@in_loop
async def test_processes_that_race_with_the_same_commands_carry_each_out_once(place, model):
    rounds = 60 if SWEEP else 5
    model.answer = lambda _: Answer("Very well.", gap=0.005)
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        with racer(place, session, "a", rounds) as a, racer(place, session, "b", rounds) as b:
            with racer(place, session, "c", rounds) as c:
                started(a, b, c)
                (seen,) = {one.communicate()[0] for one in (a, b, c)}
            assert [a.returncode, b.returncode, c.returncode, len(seen.splitlines())] == [0, 0, 0, rounds]
        events = [event async for event in client.subscribe(session, follow=False)]
    done = Counter(kinds(events))
    assert done["turn.completed"] == len(model.requests) == rounds and done["session.policy_updated"] == 3 * rounds
    client.home.folder(session).verify()


@in_loop
async def test_a_suspended_owner_keeps_its_session_and_others_do_not_wait_for_ever(place, model, monkeypatch):
    monkeypatch.setattr(doorway, "PATIENCE_SECONDS", 0.2)
    model.answer = lambda _: Answer("Thinking about it, ", ending="hang")
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        with racer(place, session, "a", 1) as owner:
            try:
                started(owner)
                await until(client, session, "turn.output_delta")
                owner.send_signal(signal.SIGSTOP)
                with refused("conflict", "does not answer"):
                    await client.close_session(session)
                assert (await client.get_snapshot(session)).state == "running"
            finally:
                owner.kill()
        assert (await until(client, session, "turn.failed"))[-1].payload["error"]["code"] == "worker_lost"


def test_an_event_loop_that_ends_with_a_turn_under_way_frees_the_session(place, model):
    model.answer = lambda _: Answer("Thinking about it, ", ending="hang")
    careless = LocalForgeClient(place.root)

    async def begin():
        await turn(careless, session := (await careless.create_session()).session_id, "go", "turn.output_delta")
        return session

    session = asyncio.run(begin())
    careless.home.close()
    assert careless.home.folder(session).replay().state[1].error["code"] == "worker_lost"


def test_a_full_disk_is_a_storage_error_that_leaves_the_log_whole_and_passes(tmp_path, sandboxes):
    if (reason := sandboxes["bwrap"]) and not os.environ.get("FORGE_REQUIRE_SANDBOXES"):
        pytest.skip(reason)
    program = [sys.executable, "-m", "tests.sessions.cramped", tmp_path, "1" if SWEEP else "9"]
    command = ["unshare", "--map-root-user", "--mount", *program]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    *failures, last = done.stdout.split()
    assert (set(failures), last) == ({"storage_error"}, "turn.completed")


@in_loop
async def test_a_tool_with_the_network_cannot_reach_its_own_sessions_owner(tmp_path, model, each_sandbox):
    place = furnished(tmp_path / "project", model.url, more="[tools]\nnetwork = true\n")
    async with LocalForgeClient(place.root) as client:
        folder = client.home.folder(session := (await client.create_session()).session_id).path
        # A short way, so that the socket's path is not simply too long.
        (place.root / "way").symlink_to(folder)
        place.write({"pry.py": PRYING})
        pry = f"python3 pry.py {folder}"
        reading = calls("Read", file_path=str(folder / "owner.token"))
        model.answer = steps(shell(pry), reading, shell(pry, **ESCALATE), Answer("Done."))
        events = await turn(client, session, "go", "tool.approval_required")
        await client.resolve_approval(session, events[-1].event_id, "approved")
        events = await until(client, session, "turn.completed")
    inside, outside = (one["content"].split()[-3:] for one in payloads(events, "tool.completed"))
    assert (inside, outside) == (["refused"] * 3, ["reached"] * 3)
    assert payloads(events, "tool.failed")[0]["tool"] == "Read" and folder.stat().st_mode & 0o077 == 0


@in_loop
async def test_turns_leave_no_task_or_descriptor_behind(place, model):
    def held():
        gc.collect()
        return len(asyncio.all_tasks()), sum(one.path.endswith("log.jsonl") for one in psutil.Process().open_files())

    async with LocalForgeClient(place.root) as client:
        before, descriptors = held(), []
        for _ in range(2):
            await asyncio.gather(*(ForgeAgent(client).run("say so") for _ in range(10)))
            descriptors.append(psutil.Process().num_fds())
        assert held() == before and descriptors[1] < descriptors[0] + 10


@in_loop
async def test_a_log_that_was_cut_short_of_its_snapshot_is_an_error_and_hides_no_other_session(place):
    async with LocalForgeClient(place.root) as client:
        cut, other = [(await client.create_session()).session_id for _ in range(2)]
        await client.update_session_policy(cut, {"max_steps": 3})
        log = client.home.folder(cut).log
        os.truncate(log.path, log.position(1).offset)
        with refused("storage_error", "no longer holds event 2"):
            await client.start_turn(cut, "go")
        assert [one.session.session_id for one in await client.list_sessions()] == [other]


@in_loop
async def test_a_payload_that_is_not_json_is_refused_before_anything_is_done(place):
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        payload = json.loads('{"input": "go", "later": NaN}')
        with refused("validation", "not plain JSON"):
            await client.execute(Command(kind="StartTurn", command_id="c", session_id=session, payload=payload))
        assert (await client.get_snapshot(session)).seq == 1
