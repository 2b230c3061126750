"""`kill -9` of a Session's owner. With FORGE_TEST_SWEEP set, at every moment of a Turn rather than a few."""

import asyncio
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from forge import LocalForgeClient
from forge.protocol.session_events import CALL_ENDINGS
from tests.mock_model import Answer, steps
from tests.sessions.agents import ESCALATE, QUESTION, calls, payloads, shell, turn
from tests.sessions.doomed import attended
from tests.tools.processes import eventually, family, marked, new_mark

FEW = {
    ("bwrap", False): ["seen:turn.output_delta", "seen:tool.output_delta"],
    ("restricted", False): ["seen:tool.approval_required", "seen:turn.input_requested"],
    ("bwrap", True): ["seen:tool.output_delta"],
}


def script(mark, more):
    brief = f"echo one >> ran; setsid sleep {mark} & (setsid sleep {mark} &); echo started; sleep 0.2; echo ended"
    lasting = calls("exec_command", cmd=f"echo two >> ran; {family(mark)}", yield_time_ms=250, **more)
    first = Answer("Let me try it.", tools=shell(brief, **more).tools, chunk=60, gap=0.02)
    return steps(first, lasting, calls("request_user_input", **QUESTION), Answer("All done.", gap=0.02))


async def survives(place, model, moment, more):
    """False if the Turn was over before that moment."""
    mark, ran = new_mark(), place.root / "ran"
    model.answer = script(mark, more)
    model.requests.clear()
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session(policy={"approvals": "always"})).session_id
        command = [sys.executable, "-m", "tests.sessions.doomed", place.root, session, moment]
        owner = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
        assert owner.returncode in (0, -signal.SIGKILL), owner.stderr
        eventually(lambda: not marked(mark))

        was = client.home.folder(session).replay().state[1]
        started = await client.start_turn(session, "go", "the command")
        events = [event async for event in attended(client, session, started.seq)]
        shown = owner.stdout.split()
        assert [event.hash for event in events[: len(shown)]] == shown and started.seq == 2
        if was is None or was.pending or was.status == "completed":
            assert events[-1].kind == "turn.completed" and ran.read_text() == "one\ntwo\n"
        else:
            assert events[-1].payload["error"]["code"] == "worker_lost"
            ended = [event.payload["outcome"] for event in events if event.kind in CALL_ENDINGS]
            assert len(ended) == len(payloads(events, "tool.requested"))
            assert ("unknown" in ended) == bool(was.call and was.call.started)
        assert not marked(mark) and len(model.requests) <= len(payloads(events, "model.requested"))

        if ran.exists():
            lines = ran.read_text().split()
            assert lines == ["one", "two"][: len(lines)] and len(lines) <= len(payloads(events, "tool.started"))
            await client.undo(session)
            assert not ran.exists()
        model.answer = lambda _: Answer("Yes.")
        assert (await turn(client, session))[-1].kind == "turn.completed"
        assert (await client.get_snapshot(session)).session.turns == 2
        client.home.folder(session).verify()
    return owner.returncode != 0


@pytest.mark.parametrize(("each_sandbox", "outside"), FEW, indirect=["each_sandbox"])
def test_a_killed_owner_loses_nothing_repeats_nothing_and_leaves_nothing(place, model, each_sandbox, outside):
    def is_killed_at(moment):
        print(moment)
        return asyncio.run(asyncio.wait_for(survives(place, model, moment, ESCALATE if outside else {}), 240))

    assert all(map(is_killed_at, FEW[each_sandbox, outside]))
    if os.environ.get("FORGE_TEST_SWEEP"):
        for way, first in (("seen", 2), ("clock", 1)):
            assert next(number for number in count(first) if not is_killed_at(f"{way}:{number}")) > 30
