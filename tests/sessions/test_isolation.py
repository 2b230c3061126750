"""What befalls a worker, or another Session, stays there."""

import asyncio

from forge import Adapters, ForgeEnvironment, LocalForgeClient
from forge.workers.tool_client import ToolWorker
from tests.mock_model import Answer, steps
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


@in_loop
async def test_each_session_numbers_its_own_events_and_every_reader_gets_that_order(place):
    async with LocalForgeClient(place.root) as client, LocalForgeClient(place.root) as reader:
        sessions = [(await client.create_session()).session_id for _ in range(2)]
        live = await asyncio.gather(*(turn(client, session) for session in sessions))
        for session, seen in zip(sessions, live, strict=True):
            stored = [event async for event in reader.subscribe(session, follow=False)]
            assert [(one.session_id, one.seq) for one in stored] == [(session, n + 1) for n in range(len(stored))]
            assert stored[1:] == seen
