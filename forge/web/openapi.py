"""The Session API as an OpenAPI 3.1 document, made from the protocol's own models."""

import re
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

import forge
from forge.protocol.errors import Code
from forge.protocol.events import Event
from forge.protocol.session_commands import CHANGES, QUERIES, Command, Receipt
from forge.protocol.session_events import EVENTS
from forge.protocol.session_state import Snapshot

_STREAM = (
    "Server-sent events. Each `data` is an Event, and its `id` is the `seq`. The last is named `end`, or `failure` with"
    " an error. Resume a stream that stops without either."
)


@cache
def document() -> dict[str, Any]:
    commands = CHANGES | QUERIES
    models: list[type[BaseModel]] = [Command, Receipt, Snapshot, Event, *commands.values(), *EVENTS.values()]
    _, found = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    schemas = found["$defs"]
    schemas["Snapshot"]["properties"]["state"] = {"type": "string"}
    schemas["Command"]["oneOf"] = [
        {"properties": {"kind": {"const": kind}, "payload": _ref(kind)}} for kind in commands
    ]
    error = {
        "required": ["code", "message"],
        "properties": {"code": {"enum": list(Code)}, "message": {"type": "string"}},
    }
    schemas["Refusal"] = {"type": "object", "required": ["error"], "properties": {"error": {"type": "object", **error}}}
    stream = {"text/event-stream": {"schema": {"type": "string", "description": _STREAM}}}
    listing = {"type": "object", "properties": {"sessions": {"type": "array", "items": _ref("Snapshot")}}}
    session = "/api/sessions/{session_id}"
    resuming = [
        {"name": "after_seq", "in": "query", "schema": {"type": "integer", "minimum": 0}},
        {"name": "follow", "in": "query", "schema": {"type": "boolean", "default": True}},
        {"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer", "minimum": 0}},
    ]
    answers = _json({"anyOf": [_ref("Receipt"), _ref("Snapshot")]}) | stream
    body = {"required": True, "content": _json(_ref("Command"))}
    operations = [
        _operation("post", "/api/commands", "Carry out a command", answers, requestBody=body),
        _operation("get", "/api/sessions", "List the Sessions", _json(listing)),
        _operation("get", session, "Get a snapshot", _json(_ref("Snapshot"))),
        _operation("get", f"{session}/events", "Subscribe to events", stream, resuming),
        _operation("get", f"{session}/artifacts/{{hash}}", "Read an artifact", {"text/plain": {}}),
    ]
    return {
        "openapi": "3.1.0",
        "info": {"title": "Forge Sessions", "version": forge.__version__},
        "security": [{"token": []}],
        "paths": dict(operations),
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(
    method: str, path: str, summary: str, content: dict[str, Any], parameters: list[Any] | None = None, **more: Any
) -> tuple[str, dict[str, Any]]:
    named = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    responses = {
        "200": {"description": "Done", "content": content},
        "default": {"description": "Refused, or could not finish", "content": _json(_ref("Refusal"))},
    }
    return path, {
        method: {"summary": summary, "parameters": named + (parameters or []), "responses": responses, **more}
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}
