"""What every ForgeClient must do. `witness` is another client of the same workspace, which sets scenes and checks."""

import asyncio
import os
from contextlib import aclosing

import pytest

from forge import LocalForgeClient
from forge.protocol import session_commands as commands
from forge.protocol.events import Version, new_id
from forge.protocol.session_events import EVENTS
from forge.session import owner
from forge.session.client import command
from tests.mock_model import Answer
from tests.refusals import refused
from tests.sessions.agents import ESCALATE, QUESTION, calls, in_loop, kinds, payloads, shell, turn, until
from tests.sessions.clients import CLIENTS
from tests.sessions.stage import PLAN, from_the_future, play, stage
from tests.tools.processes import marked, new_mark, sleeping

EVERY_EVENT = os.environ.get("FORGE_TEST_DISCONNECTS") == "all"
"""Otherwise a client that is a process for each call disconnects after every sixth event."""


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    with stage(tmp_path_factory.mktemp("contract")) as (place, model):
        place.edit(".pulsing/forge.toml", "retries = 0", "retries = 1")
        yield place, model


@pytest.fixture
def place(staged):
    return staged[0]


@pytest.fixture
def model(staged):
    staged[1].answer = play
    staged[1].requests.clear()
    yield staged[1]
    staged[1].answer = play


@pytest.fixture(scope="module", params=CLIENTS)
def way(request, staged):
    with CLIENTS[request.param](staged[0].root) as way:
        yield way


async def opened(client, **setup):
    return (await client.create_session(**setup)).session_id


async def logged(client, session, after=0):
    return [event async for event in client.subscribe(session, after, follow=False)]


async def asleep(witness, **setup):
    """A Session whose Turn runs a family of processes."""
    started = await witness.start_turn(await opened(witness, **setup), f"sleep {(mark := new_mark())}")
    while len(sleeping(mark)) < 4:
        await asyncio.sleep(0.02)
    return started.session_id, started.turn_id, mark


@in_loop
async def test_each_command_takes_effect_once_even_if_it_is_sent_again_after_a_restart(way, place, model):
    session, sent = new_id(), []

    async def send(kind, /, **fields):
        seq = (await witness.get_snapshot(session)).seq if sent else None
        envelope = command(kind, fields, session, expected_seq=seq)
        sent.append((envelope, receipt := await client.execute(envelope)))
        return receipt

    async with LocalForgeClient(place.root) as witness:
        async with way.connect() as client:
            await send(commands.CreateSession, instructions="Be brief.", policy={"max_steps": 7})
            started = await send(commands.StartTurn, input=f"both echo ran >> {session}")
            asked = (await until(witness, session, "tool.approval_required"))[-1]
            waiting = await client.get_snapshot(session)
            assert waiting == await witness.get_snapshot(session) and waiting.state == "waiting_approval"
            assert waiting.turn.pending.request["arguments"]["command"] == f"echo ran >> {session}"
            await send(commands.ResolveApproval, request_id=asked.event_id, decision="approved")
            asked = (await until(witness, session, "turn.input_requested"))[-1]
            assert (await client.get_snapshot(session)).state == "waiting_input"
            await send(commands.ProvideInput, request_id=asked.event_id, answers={"colour": ["a=b", "blue"]})
            await until(witness, session, "turn.completed")
            assert place.read(session) == "ran\n"
            undone = await send(commands.UndoChanges, turn_id=started.turn_id)
            assert undone.result["paths"] == [session] and not (place.root / session).exists()
            await send(commands.UpdateSessionPolicy, policy={"tools": ["request_user_input"]})
            asked = (await turn(witness, session, "ask", "turn.input_requested"))[-1]
            await send(commands.CancelTurn, turn_id=asked.turn_id)
            await until(witness, session, "turn.cancelled")
            await send(commands.CloseSession, reason="Enough.")
        before = await logged(witness, session)
        way.restart()
        async with way.connect() as client:
            for envelope, receipt in sent:
                assert before[receipt.seq - 1].command_id == envelope.command_id
                assert await client.execute(envelope) == receipt
            assert await logged(client, session) == before
            newest = (await client.list_sessions())[0]
    assert {envelope.kind for envelope, _ in sent} == commands.CHANGES.keys()
    assert (newest.session.session_id, newest.state, newest.session.reason) == (session, "closed", "Enough.")
    assert (newest.session.policy.max_steps, newest.session.policy.tools) == (7, ("request_user_input",))
    assert payloads(before, "turn.input_provided")[0]["answers"] == {"colour": ["a=b", "blue"]}
    assert len(model.requests) == 4 and "Be brief." in model.requests[0].body["messages"][0]["content"]


@in_loop
async def test_a_command_that_is_refused_changes_nothing(way, place):
    async with LocalForgeClient(place.root) as witness, way.connect() as client:
        session = await opened(witness)
        asked = (await turn(witness, session, "both true", "tool.approval_required", command_id="taken"))[-1]
        close = command(commands.CloseSession, {}, session)
        with refused("conflict", "used for something else"):
            await client.start_turn(session, "say another thing", "taken")
        with refused("conflict", "waiting for approval") as busy:
            await client.start_turn(session, "say too soon")
        with refused("conflict", f"at event {asked.seq}") as stale:
            await client.resolve_approval(session, asked.event_id, "approved", expected_seq=asked.seq - 1)
        with refused("conflict", "nobody"):
            await client.resolve_approval(session, "nobody", "approved")
        with refused("validation", "Teleport") as unknown:
            await client.execute(close.model_copy(update={"kind": "Teleport"}))
        with refused("unsupported_version", "version 2"):
            await client.execute(close.model_copy(update={"version": Version(major=2)}))
        with refused("validation", "no Session"):
            await client.get_snapshot("missing")
        with refused("validation", "no event") as beyond:
            await logged(client, session, asked.seq + 1)
        assert (busy.value.session_id, busy.value.turn_id) == (session, asked.turn_id)
        assert (unknown.value.session_id, beyond.value.session_id, beyond.value.turn_id) == (session, session, None)
        assert stale.value.details == {"seq": asked.seq} and await logged(witness, session, asked.seq) == []


@in_loop
async def test_what_a_newer_minor_version_adds_is_carried_and_stops_nothing(way, place):
    async with LocalForgeClient(place.root) as witness, way.connect() as client:
        new = from_the_future(place, session := await opened(witness))
        close = command(commands.CloseSession, {}, session, version={"major": 1, "minor": 9}, expected_seq=new.seq)
        await client.execute(close.model_copy(update={"payload": {"politely": True}}))
        _, seen, closed = [event async for event in client.subscribe(session)]
    assert seen.to_json().items() >= new.to_json().items() and seen.mood == 1
    assert (closed.kind, closed.seq) == ("session.closed", 3)


@pytest.mark.parametrize("how", ["cancel", "close"])
@in_loop
async def test_cancelling_or_closing_ends_every_process_of_the_turn(way, place, how):
    async with LocalForgeClient(place.root) as witness, way.connect() as client:
        session, turn_id, mark = await asleep(witness)
        if how == "cancel":
            await client.cancel_turn(session, turn_id, reason="enough")
        else:
            await client.close_session(session, reason="enough")
        events = await until(witness, session, "turn.cancelled")
        assert not marked(mark) and payloads(events, "turn.cancel_requested")[0]["reason"] == "enough"
        assert (await witness.get_snapshot(session)).state == ("active" if how == "cancel" else "closed")


@in_loop
async def test_a_session_whose_policy_is_to_wait_closes_after_its_turn(way, place):
    async with LocalForgeClient(place.root) as witness, way.connect() as client:
        session = await opened(witness, policy={"on_close": "wait"})
        asked = (await turn(witness, session, "escalate touch refused", "tool.approval_required"))[-1]
        await client.close_session(session)
        assert (await witness.get_snapshot(session)).session.status == "closing"
        await client.resolve_approval(session, asked.event_id, "denied")
        events = [event async for event in witness.subscribe(session)]
    assert kinds(events)[-2:] == ["turn.completed", "session.closed"] and not (place.root / "refused").exists()


@in_loop
async def test_what_is_too_large_for_an_event_is_read_as_an_artifact(way, place):
    async with LocalForgeClient(place.root) as witness, way.connect() as client:
        events = await turn(witness, session := await opened(witness), "shell seq 100000")
        (ended,) = [event for event in events if event.kind == "tool.completed"]
        assert await client.field(ended, "output") == "".join(f"{n}\n" for n in range(1, 100_001))
        with refused("validation", "no artifact"):
            await client.read_artifact(session, "0" * 64)


def test_a_client_that_disconnects_after_any_event_loses_and_repeats_nothing(way, place, model, monkeypatch):
    """The Turns go on only when the reader has caught up, so it meets both past and live events."""
    monkeypatch.setattr(owner, "SLOW_STOP_SECONDS", 0)
    first = [
        *calls("update_plan", plan=PLAN).tools,
        *shell("echo made | tee -a made.txt", **ESCALATE).tools,
        *calls("request_user_input", **QUESTION).tools,
        *calls("Read", file_path="missing").tools,
        *calls("new_context").tools,
    ]
    busy = Answer("Busy.", status=429, headers={"retry-after": "0"})
    script = iter([busy, Answer(tools=first), "Done.", Answer("No.", status=401), shell("echo begun; sleep 600")])
    model.answer = lambda _: next(script)

    async def steer(witness, event):
        session = event.session_id
        match event.kind:
            case "session.created":
                await witness.update_session_policy(session, {"max_steps": 9})
                await witness.start_turn(session, "one")
            case "tool.approval_required":
                await witness.resolve_approval(session, event.event_id, "approved")
            case "turn.input_requested":
                await witness.provide_input(session, event.event_id, {"colour": "red"})
            case "turn.completed":
                await witness.undo(session)
                await witness.start_turn(session, "two")
            case "turn.failed":
                await witness.start_turn(session, "three")
            case "tool.output_delta" if "begun" in event.payload["text"]:
                await witness.close_session(session)

    async def connect_once(witness, session, seen):
        async with way.connect() as client, aclosing(client.subscribe(session, len(seen))) as events:
            async for event in events:
                seen.append(event)
                await steer(witness, event)
                if EVERY_EVENT or not way.is_slow or event.seq % 6 == 0:
                    return

    async def read_all():
        async with LocalForgeClient(place.root) as witness:
            session, seen = await opened(witness), []
            while not seen or seen[-1].kind != "session.closed":
                await asyncio.wait_for(connect_once(witness, session, seen), 120)
            return seen, await logged(witness, session)

    seen, log = asyncio.run(read_all())
    assert seen == log and {event.kind for event in seen} == EVENTS.keys()
