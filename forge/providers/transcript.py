"""A conversation's messages, spelt in each API's words and read back from them. No I/O."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from forge.protocol.conversation import Message, ToolCall, ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers.dialects import MESSAGES, Completion, Dialect, Json, Request, conversation

# Anthropic refuses blank text, and leaving a message out would change whose turn it is.
_BLANK = "(empty)"
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")


def request(config: ProviderConfig, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> Request:
    spoken = [m for m in messages if m.role in ("user", "tool") or m.text.strip() or m.tool_calls]
    turns = _anthropic(spoken) if config.api == "anthropic" else list(_openai(spoken))
    return conversation(config.api, config.model, turns, config.params, tools)


def reply(dialect: Dialect, completion: Completion) -> Message:
    """Raises ValueError if a tool call cannot be made out."""
    try:
        found, kept = (_from_anthropic if dialect is MESSAGES else _from_openai)(completion.body)
        calls: dict[str, ToolCall] = {}
        for given, name, arguments in found:
            # A result finds its call by the id, which some servers leave out or repeat.
            key = given if given and given not in calls else f"call_{secrets.token_hex(12)}"
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False) if arguments else ""
            if not name:
                raise ValueError("a call without a name")
            # No arguments at all are a call without any, unless the reply was cut off before them.
            calls[key] = ToolCall(id=key, name=name, arguments=arguments or ("" if completion.truncated else "{}"))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("not a tool call") from error
    opaque = {dialect.api: kept} if kept else None
    return Message(role="assistant", text=completion.text, tool_calls=tuple(calls.values()), opaque=opaque)


def _from_openai(body: Json) -> tuple[list[tuple[Any, Any, Any]], Any]:
    """Reasoning models on compatible servers want their thoughts, or a signature of them, beside their calls."""
    message = body["choices"][0]["message"]
    calls = message.get("tool_calls") or ()
    extras = [call.get("extra_content") for call in calls]
    kept = {"reasoning_content": message.get("reasoning_content"), "extra_content": any(extras) and extras}
    found = [(call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls]
    return found, {key: value for key, value in kept.items() if value}


def _from_anthropic(body: Json) -> tuple[list[tuple[Any, Any, Any]], Any]:
    """Other blocks are kept with their place among the text and calls, so that those are stored only once."""
    found: list[tuple[Any, Any, Any]] = []
    kept: list[Json] = []
    spoke = False
    for block in body["content"]:
        if block["type"] == "text":
            spoke = spoke or bool(block["text"].strip())
        elif block["type"] == "tool_use":
            found.append((block.get("id"), block["name"], block.get("input")))
        else:
            parsed = {"input": _object(block["input"])} if isinstance(block.get("input"), str) else {}
            kept.append({"at": spoke + len(found) + len(kept), "block": block | parsed})
    return found, kept


def _openai(messages: Sequence[Message]) -> Iterator[Json]:
    for role, run in groupby(messages, lambda message: message.role):
        shown: list[Json] = []
        for message in run:
            images = [{"type": "image_url", "image_url": {"url": _checked(url).string}} for url in message.images]
            if role == "assistant":
                yield _openai_assistant(message)
            elif role == "tool":
                yield {"role": role, "tool_call_id": message.tool_call_id, "content": message.text or _BLANK}
                shown += [*_text(f"From the tool call {message.tool_call_id}:"), *images] if images else []
            else:
                yield {"role": role, "content": [*_text(message.text), *images] if images else message.text or _BLANK}
        # A result can hold only text, and nothing may come between the results of one reply.
        if shown:
            yield {"role": "user", "content": shown}


def _openai_assistant(message: Message) -> Json:
    kept = _kept(message, "openai") or {}
    extras = iter(kept.get("extra_content", ()))
    calls = []
    for call in message.tool_calls:
        parsed = _object(call.arguments)
        arguments = json.dumps(parsed) if "INVALID_JSON" in parsed else call.arguments
        extra = {"extra_content": found} if (found := next(extras, None)) else {}
        function = {"name": call.name, "arguments": arguments}
        calls.append({"id": call.id, "type": "function", "function": function, **extra})
    optional = {"tool_calls": calls, "reasoning_content": kept.get("reasoning_content")}
    return {"role": "assistant", "content": message.text or None} | {k: v for k, v in optional.items() if v}


def _anthropic(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = [{"role": "system", "content": m.text} for m in messages if m.role == "system"]
    others = (message for message in messages if message.role != "system")
    for own, run in groupby(others, lambda message: message.role == "assistant"):
        # All of a reply's results have to open the one message that follows it.
        ordered = sorted(run, key=lambda message: message.role != "tool")
        turns.append({"role": "assistant" if own else "user", "content": [b for m in ordered for b in _blocks(m)]})
    return turns


def _blocks(message: Message) -> list[Json]:
    blocks = _text(message.text)
    if message.role == "assistant":
        for call in message.tool_calls:
            blocks.append({"type": "tool_use", "id": _id(call.id), "name": call.name, "input": _object(call.arguments)})
        for kept in _kept(message, "anthropic") or ():
            blocks.insert(kept["at"], kept["block"])
        return blocks
    for match in map(_checked, message.images):
        source = {"type": "base64", "media_type": match[1], "data": match.string[match.end() :]}
        blocks.append({"type": "image", "source": source})
    blocks = blocks or _text(_BLANK)
    if message.role == "user":
        return blocks
    answered = _id(message.tool_call_id or "")
    return [{"type": "tool_result", "tool_use_id": answered, "content": blocks, "is_error": message.is_error}]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _id(given: str) -> str:
    """Another API's id may hold characters that Anthropic refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_{ord(found[0]):x}", given)


def _object(arguments: str) -> Json:
    """Servers refuse a whole conversation over one past call whose arguments are not a JSON object."""
    try:
        parsed = from_json(arguments.encode(), allow_inf_nan=False)
        json.dumps(parsed, allow_nan=False)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"INVALID_JSON": arguments}


def _kept(message: Message, api: str) -> Any:
    return message.opaque.get(api) if isinstance(message.opaque, dict) else None


def _checked(image: str) -> re.Match[str]:
    if match := _DATA_URL.match(image):
        return match
    hint = "Give it as data:image/png;base64,... A link would have the vendor fetch it."
    raise ForgeError(Code.VALIDATION, f"The image {image[:40]!r} is not a data URL.", hint=hint)
