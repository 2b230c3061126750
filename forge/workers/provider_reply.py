"""What a Python provider's function may return."""

import json
from typing import Annotated, Any

from pydantic import Field

from forge.protocol.canonical import digest
from forge.protocol.errors import ForgeError
from forge.protocol.records import Settings
from forge.providers.dialects import Json
from forge.providers.faults import Fault
from forge.workspace.settings import validate

_Count = Annotated[int, Field(ge=0, lt=2**40)]
_SHAPE = (
    'Return text, or {"text": ..., "tool_calls": [{"name": ..., "arguments": {...}}], '
    '"usage": {"input_tokens": ..., "output_tokens": ...}}.'
)


class _Call(Settings):
    name: str = Field(min_length=1)
    arguments: dict[str, Any] | str = "{}"
    id: str | None = None


class _Usage(Settings):
    input_tokens: _Count
    output_tokens: _Count


class _Returned(Settings):
    text: str | None = None
    tool_calls: tuple[_Call, ...] | None = None
    usage: _Usage | None = None
    model: str | None = None
    truncated: bool = False


def completion(value: object, model: str, request: bytes) -> Json:
    """`value` as a Chat Completions reply. Raises Fault if it is not one of the shapes allowed."""
    if not isinstance(value, str | dict):
        raise Fault("bad_reply", "returned neither text nor a dict", _SHAPE, billed=True)
    try:
        returned = validate(_Returned, {"text": value} if isinstance(value, str) else value, "the reply")
    except ForgeError as error:
        raise Fault("bad_reply", "returned something other than a reply", _SHAPE, error.message, billed=True) from None
    if returned.text is None and not returned.tool_calls:
        raise Fault("bad_reply", "returned neither text nor a tool call", _SHAPE, billed=True)
    message: Json = {"role": "assistant", "content": returned.text}
    # Ids that follow from the request differ at each step of a conversation, and leave the next step cacheable.
    stem = digest(request)[:20]
    for number, call in enumerate(returned.tool_calls or ()):
        arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        spelt = {"id": call.id or f"call_{stem}_{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(spelt)
    finish = "length" if returned.truncated else "tool_calls" if returned.tool_calls else "stop"
    body = {"id": f"python-{stem}", "object": "chat.completion", "created": 0, "model": returned.model or model}
    if usage := returned.usage:
        counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
        body["usage"] = {**counts, "total_tokens": sum(counts.values())}
    return {**body, "choices": [{"index": 0, "message": message, "finish_reason": finish}]}
