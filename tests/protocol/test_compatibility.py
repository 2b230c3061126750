"""What this version does with data from another."""

import json

from forge.protocol.canonical import canonical
from forge.protocol.events import parse_event
from forge.protocol.pointer import Pointer
from forge_evolution.context import Capability
from forge_evolution.report import Report
from tests.evolution.tampering import rewrite
from tests.refusals import refused

EVENT = {"protocol": "forge.event", "event_id": "e", "seq": 1, "occurred_at": "2030-01-01T00:00:00.000Z", "kind": "x"}


def test_a_newer_minor_version_keeps_its_unknown_fields():
    event = parse_event({**EVENT, "version": {"major": 1, "minor": 9}, "weather": "fine"})
    assert json.loads(event.to_bytes())["weather"] == "fine"


def test_a_newer_major_version_is_refused_whatever_its_shape():
    with refused("unsupported_version", "Upgrade"):
        parse_event({"version": {"major": 2, "minor": 0}})
    with refused("unsupported_version"):
        Report.from_bytes(b'{"format": 2}')
    with refused("unsupported_version"):
        Pointer.from_bytes(b'{"format": 2}', "active.json")


def test_an_unknown_kind_of_event_is_kept_and_skipped(project):
    api = project.create().api()
    with api.transaction(api.command(Capability.CREATE, None)) as transaction:
        transaction.emit("target.admired", "triage")
        transaction.commit()
    project.release()
    assert "target.admired" in project.forge("log").stdout
    assert api.verify().ok


def test_a_ledger_of_a_newer_format_is_not_written_to(project):
    project.create()
    rewrite(project, "head.json", lambda data: canonical({**json.loads(data), "format": 2}))
    with refused("unsupported_version", "The ledger"):
        project.candidate()
