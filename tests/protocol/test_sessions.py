"""The published Session protocol, and Sessions that other versions wrote."""

import json
import shutil
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from forge import Adapters, LocalForgeClient
from forge.protocol.canonical import canonical
from forge.protocol.provider import ProviderConfig
from forge.protocol.session_commands import Command, StartTurn
from forge.protocol.session_events import EVENTS
from forge.providers.chat import Chat
from forge.session.client import command
from forge.session.decisions import parse_command
from forge.store import chain
from tests.mock_model import Answer, steps
from tests.protocol import published
from tests.refusals import refused
from tests.sessions.agents import ESCALATE, QUESTION, calls, furnished, in_loop, shell, turn, until
from tests.sessions.doomed import attended

STORED = Path(__file__).with_name("session-1.0")
"""Made by `eventful`. Never make it again: a later format gets a folder beside it."""


@pytest.fixture
def place(tmp_path, model):
    return furnished(tmp_path / "project", model.url)


def schema(name):
    document = json.loads((published.DOCS / f"schemas/{name}.json").read_text())
    Draft202012Validator.check_schema(document)
    return Draft202012Validator(document)


async def eventful(client, model):
    """A Session, `stored`, with nearly every kind of event. Its last Turn waits for an approval."""
    await client.create_session(session_id="stored", command_id="create", instructions="Be brief.\n" * 6600)
    plan = calls("update_plan", plan=[{"step": "look", "status": "in_progress"}])
    script = [plan, shell("seq 3 | tee made.txt", **ESCALATE), calls("no_such_tool")]
    model.answer = steps(*script, calls("request_user_input", **QUESTION), Answer("Done."))
    started = await client.start_turn("stored", "the first", "first")
    assert [event async for event in attended(client, "stored", started.seq)][-1].kind == "turn.completed"
    await client.undo("stored", "undo")
    await client.update_session_policy("stored", {"max_steps": 9})
    replies = iter([calls("new_context"), Answer("No.", status=500)])
    model.answer = lambda _: next(replies)
    await turn(client, "stored", "the second")
    model.answer = steps(shell("echo approved > last.txt", **ESCALATE), Answer("Done."))
    await turn(client, "stored", "the third", "tool.approval_required")
    await client.stop_turn("stored")
    await turn(client, "stored", "the fourth", "tool.approval_required")


def opening_stored(place, model):
    """With the test's own model in place of the one that the Session names."""
    own = ProviderConfig(base_url=model.url, model="mock")
    client = LocalForgeClient(place.root, Adapters(chat=lambda name, _: Chat(name, own)))
    client.home.make_room()
    shutil.copytree(STORED, client.home.folder("stored").path)
    return client, client.home.folder("stored")


def add_event(folder, **fields):
    last = json.loads(list(folder.log.lines())[-1])
    event = {name: value for name, value in last.items() if not name.endswith("hash")} | {"seq": last["seq"] + 1}
    with folder.log.path.open("ab") as file:
        file.write(chain.seal(canonical(event | fields), last["hash"]))


def test_the_published_schemas_and_diagram_are_current():
    stale = [path.name for path, text in published.files().items() if path.read_text() != text]
    assert not stale, "Run: python -m tests.protocol.published"


@in_loop
async def test_what_a_real_session_sends_and_stores_fits_the_schemas(place, model):
    commands, receipts, snapshots, events = map(schema, ("command", "receipt", "snapshot", "event"))

    class Checked(LocalForgeClient):
        async def execute(self, command):
            commands.validate(command.to_json())
            receipts.validate((receipt := await super().execute(command)).to_json())
            snapshots.validate((await self.get_snapshot("stored")).to_json())
            return receipt

    async with Checked(place.root) as client:
        await eventful(client, model)
        await client.close_session("stored")
        await until(client, "stored", "session.closed", after=(await client.get_snapshot("stored")).turn.started_seq)
        with refused("conflict") as caught:
            await client.start_turn("stored", "more")
    schema("error").validate(caught.value.to_json())
    lines = list(map(json.loads, client.home.folder("stored").log.lines()))
    assert EVENTS.keys() - {line["kind"] for line in lines} == {"model.retried", "turn.cancellation_pending"}
    for line in lines:
        events.validate(line)
    assert not events.is_valid(lines[1] | {"payload": {"input": 1}})
    assert events.is_valid(lines[1] | {"kind": "turn.admired", "payload": {}, "weather": "fine"})
    assert not commands.is_valid(command(StartTurn, {"input": "go"}, "s").to_json() | {"payload": {}})


@pytest.mark.parametrize("snapshot", ["as stored", "missing", "damaged"])
@in_loop
async def test_a_session_of_format_1_opens_remembers_its_commands_and_goes_on(place, model, snapshot):
    client, folder = opening_stored(place, model)
    folder.verify()
    if snapshot == "missing":
        (folder.path / "snapshot").unlink()
    elif snapshot == "damaged":
        (folder.path / "snapshot").write_bytes((STORED / "snapshot").read_bytes().replace(b"the first", b"the worst"))
    async with client:
        now = await client.get_snapshot("stored")
        assert (now.state, now.session.title, now.session.turns) == ("waiting_approval", "the first", 4)
        assert (now.session, now.turn) == folder.replay(from_snapshot=False).state
        assert (await client.start_turn("stored", "the first", "first")).seq == 2
        assert (await client.undo("stored", "undo")).result["paths"] == ["made.txt"]
        await client.stop_turn("stored")
        assert (await turn(client, "stored", "say more"))[-1].payload["output"] == "more"
    assert "the second" in json.dumps(model.requests[-1].body)


@in_loop
async def test_a_newer_minor_versions_fields_and_kinds_are_kept_and_skipped(place, model):
    client, folder = opening_stored(place, model)
    newer = {"version": {"major": 1, "minor": 9}, "weather": "fine"}
    add_event(folder, kind="turn.admired", payload={"by": "all"}, **newer)
    add_event(folder, kind="turn.plan_updated", payload={"plan": [], "mood": "calm"}, **newer)
    async with client:
        now = await client.get_snapshot("stored")
        admired, _ = [event async for event in client.subscribe("stored", now.seq - 2, follow=False)]
        assert (admired.kind, admired.weather, now.session.plan) == ("turn.admired", "fine", ())
        await client.stop_turn("stored")
        fields = {"kind": "StartTurn", "command_id": "new", "session_id": "stored", **newer}
        started = await client.execute(parse_command(fields | {"payload": {"input": "say more", "hurry": True}}))
        await until(client, "stored", "turn.completed", after=started.seq)


@in_loop
async def test_another_major_version_and_an_unknown_command_are_refused(place, model):
    client, folder = opening_stored(place, model)
    async with client:
        with refused("unsupported_version", "Upgrade"):
            parse_command({"version": {"major": 2}, "shape": "another"})
        with refused("unsupported_version"):
            await client.execute(
                Command(kind="CloseSession", command_id="c", session_id="stored", version={"major": 2})
            )
        with refused("validation", "CloseSession"):
            await client.execute(Command(kind="CloseSessions", command_id="c", session_id="stored"))
        add_event(folder, version={"major": 2, "minor": 0})
        before = folder.log.path.read_bytes()
        with refused("unsupported_version", "Upgrade"):
            await client.close_session("stored")
    assert folder.log.path.read_bytes() == before
