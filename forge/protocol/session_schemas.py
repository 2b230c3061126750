"""The Session protocol as JSON Schema. Each document stands alone, and allows what a newer minor version may add."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from forge.protocol.events import MAJOR, Event
from forge.protocol.session_commands import CHANGES, QUERIES, Command, Receipt
from forge.protocol.session_events import EVENTS, Error
from forge.protocol.session_state import Snapshot

type Schema = dict[str, Any]


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schemas() -> dict[str, Schema]:
    kinds = CHANGES | QUERIES
    command, event = _document(Command, kinds), _document(Event, EVENTS)
    # An unknown command is refused, where an unknown event is skipped.
    command["properties"]["kind"]["enum"] = list(kinds)
    for link in ("hash", "prev_hash"):
        event["properties"][link] = {"type": "string", "pattern": "^[0-9a-f]{64}$"}
    event["required"] += ["protocol", "version", "session_id", "payload", "redaction"]
    for document in (command, event):
        document["$defs"]["Version"]["properties"]["major"] = {"const": MAJOR}
    return {
        "command": command,
        "receipt": _document(Receipt, {}),
        "snapshot": _document(Snapshot, {}, "serialization"),
        "error": _document(Error, {}),
        "event": event,
    }


def _document(
    model: type[BaseModel],
    payloads: Mapping[str, type[BaseModel]],
    mode: Literal["validation", "serialization"] = "validation",
) -> Schema:
    """`payloads` gives the model of `payload` for each `kind`."""
    references, found = models_json_schema(
        [(one, mode) for one in (model, *payloads.values())], schema_generator=_Plain
    )
    document = {"$schema": _Plain.schema_dialect, **found["$defs"].pop(model.__name__)}
    cases = [
        {
            "if": {"properties": {"kind": {"const": kind}}},
            "then": {"properties": {"payload": references[payload, mode]}},
        }
        for kind, payload in payloads.items()
    ]
    return document | {key: value for key, value in (("allOf", cases), ("$defs", found["$defs"])) if value}
