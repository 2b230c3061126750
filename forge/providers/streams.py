"""A finished reply, spelt as the server-sent events that `stream=True` expects.

The provider is always asked without streaming, so one cache entry serves both ways and a failure is never half sent.
"""

import json
from collections.abc import Iterator

from forge.providers.dialects import CHAT, MESSAGES, Dialect, Json


def events(dialect: Dialect, body: Json, options: object) -> bytes:
    if dialect is CHAT:
        include_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        chunks = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in _chat(body, include_usage))
        return f"{chunks}data: [DONE]\n\n".encode()
    named = _messages(body) if dialect is MESSAGES else _responses(body)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in named).encode()


def _chat(body: Json, include_usage: bool) -> Iterator[Json]:
    chunk = {**body, "object": "chat.completion.chunk", "usage": None}
    for index, choice in enumerate(body["choices"]):
        delta = {"role": "assistant", **choice["message"]}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": position} for position, call in enumerate(calls)]
        said = {"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        yield {**chunk, "choices": [said]}
        yield {**chunk, "choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
    if include_usage:
        yield {**chunk, "choices": [], "usage": body.get("usage")}


def _messages(body: Json) -> Iterator[Json]:
    stop = {key: body.get(key) for key in ("stop_reason", "stop_sequence", "stop_details")}
    usage = body.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening = {**body, **dict.fromkeys(stop), "content": [], "usage": {**usage, "output_tokens": 0}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(body["content"]):
        blank: Json = {}
        deltas = []
        if block["type"] == "text":
            blank, deltas = {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        elif block["type"] == "thinking":
            blank = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block.get(key, "")} for key in blank]
        elif "input" in block:
            blank, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _responses(body: Json) -> Iterator[Json]:
    opening: Json = {**body, "status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    ending = "response.incomplete" if body.get("status") == "incomplete" else "response.completed"
    steps = [
        {"type": "response.created", "response": opening},
        *({**step, "output_index": index} for index, item in enumerate(body["output"]) for step in _item(item)),
        {"type": ending, "response": body},
    ]
    return ({**step, "sequence_number": number} for number, step in enumerate(steps))


def _item(item: Json) -> Iterator[Json]:
    place = {"item_id": item.get("id")}
    if item["type"] == "message":
        yield {"type": "response.output_item.added", "item": {**item, "content": []}}
        for index, part in enumerate(item["content"]):
            at = {**place, "content_index": index}
            has_text = part["type"] == "output_text"
            yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""} if has_text else part}
            if has_text:
                yield {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []}
                yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
    elif item["type"] == "function_call":
        arguments = item.get("arguments", "")
        yield {"type": "response.output_item.added", "item": {**item, "arguments": ""}}
        yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
        yield {
            "type": "response.function_call_arguments.done",
            **place,
            "name": item.get("name"),
            "arguments": arguments,
        }
    else:
        yield {"type": "response.output_item.added", "item": item}
    yield {"type": "response.output_item.done", "item": item}
