"""What befalls a worker, or another Session, stays there."""

import asyncio
import os

import psutil
import pytest

from forge import Adapters, ForgeAgent, ForgeEnvironment, LocalForgeClient
from forge.workers.tool_client import ToolWorker
from tests.mock_model import Answer, steps
from tests.refusals import refused
from tests.sessions.agents import in_loop, payloads, shell, turn, until
from tests.tools.processes import new_mark, sleeping


@in_loop
async def test_a_worker_that_crashes_ends_its_call_and_the_session_does_not_stay_running(place, model):
    worker, mark = ToolWorker(), new_mark()
    model.answer = steps(shell(f"sleep {mark}"), Answer("It was lost."))
    adapters = Adapters(runtime=lambda settings: ForgeEnvironment(place.root, settings=settings).runtime(worker))
    async with LocalForgeClient(place.root, adapters) as client:
        await client.start_turn(session := (await client.create_session()).session_id, "go")
        while not sleeping(mark):
            await asyncio.sleep(0.02)
        worker.link.process.kill()
        (lost,) = payloads(await until(client, session, "turn.completed"), "tool.failed")
        assert (lost["error"]["code"], lost["outcome"]) == ("worker_lost", "unknown")
        assert (await client.get_snapshot(session)).state == "active"


def tool_workers():
    children = psutil.process_iter(["ppid", "cmdline"])
    wanted = "forge.workers.tool_server"
    return {one for one in children if one.info["ppid"] == os.getpid() and wanted in (one.info["cmdline"] or [])}


@pytest.mark.parametrize(("setting", "count"), [("isolated_tool_worker", 2), ("shared_tool_worker", 1)])
@in_loop
async def test_a_setting_gives_sessions_a_worker_each_or_one_between_them(place, model, setting, count):
    with (place.root / ".pulsing/forge.toml").open("a") as config:
        config.write(f"\n[tools]\n{setting} = true\n")
    mark, others = new_mark(), tool_workers()
    model.answer = steps(shell(f"sleep {mark}"))
    async with LocalForgeClient(place.root) as client:
        agents = [ForgeAgent(client), ForgeAgent(client)]
        runs = [asyncio.create_task(agent.run("go")) for agent in agents]
        while len(sleeping(mark)) < 2:
            await asyncio.sleep(0.02)
        assert len(tool_workers() - others) == count
        for left, agent, run in zip((1, 0), agents, runs, strict=True):
            ended = await client.stop_turn(agent.session_id)
            with refused("cancelled") as stopped:
                await run
            assert (stopped.value.session_id, stopped.value.turn_id) == (agent.session_id, ended.turn_id)
            assert len(sleeping(mark)) == left
    assert tool_workers() <= others


@in_loop
async def test_each_session_numbers_its_own_events_and_every_reader_gets_that_order(place):
    async with LocalForgeClient(place.root) as client, LocalForgeClient(place.root) as reader:
        sessions = [(await client.create_session()).session_id for _ in range(2)]
        live = await asyncio.gather(*(turn(client, session) for session in sessions))
        for session, seen in zip(sessions, live, strict=True):
            stored = [event async for event in reader.subscribe(session, follow=False)]
            assert [(one.session_id, one.seq) for one in stored] == [(session, n + 1) for n in range(len(stored))]
            assert stored[1:] == seen
