"""The mock model's replies as each API spells them, whole or streamed. It shares no code with Forge."""

import json

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
SIGNATURE = "signed"


def body(request, answer):
    if answer.status != 200:
        return {"error": {"type": "mock_error", "message": answer.text}}
    shape = {"messages": _message, "responses": _response}.get(_api(request), _completion)
    return {
        "id": "mock-1",
        "model": answer.model or request.body.get("model"),
        **shape(answer, _calls(request, answer)),
    }


def events(request, answer):
    anthropic = _api(request) == "messages"
    if answer.events is None:
        content, finish = (_message_events if anthropic else _completion_events)(request, answer)
    else:
        content, finish = answer.events, []
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    for event in [*content, *{"finish": finish, "error": [error]}.get(answer.ending, [])]:
        if isinstance(event, dict):
            name = f"event: {event['type']}\n" if anthropic else ""
            event = f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
        yield event


def calls_in(message):
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return len(message.get("tool_calls") or ()) + sum(block.get("type") == "tool_use" for block in blocks)


def _api(request):
    return request.path.partition("?")[0].rpartition("/")[2]


def _calls(request, answer):
    """Each call's id, name and arguments as text. Ids count on through a conversation."""
    if not (calls := [answer.tool] if answer.tool else answer.tools):
        return []
    first = 1 + sum(map(calls_in, request.body.get("messages", ())))
    return [
        (f"call-{number}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for number, (name, arguments) in enumerate(calls, first)
    ]


def _finish(answer, calls):
    return "tool_calls" if calls and answer.finish == "stop" else answer.finish


def _pieces(text, answer):
    return [text[start : start + answer.chunk] for start in range(0, len(text), answer.chunk)]


def _completion(answer, calls):
    message = {"role": "assistant", "content": answer.text}
    if answer.thinking:
        message["reasoning_content"] = answer.thinking
    if calls:
        message["content"] = answer.text or None
        message["tool_calls"] = [
            {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}
            for key, name, arguments in calls
        ]
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": _finish(answer, calls)}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }


def _completion_events(request, answer):
    whole = body(request, answer)
    head = {**whole, "object": "chat.completion.chunk", "usage": None}

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(answer.thinking, answer)]
    deltas += [{"content": piece} for piece in _pieces(answer.text, answer)]
    for index, (key, name, arguments) in enumerate(_calls(request, answer)):
        opening = {"id": key, "type": "function", "function": {"name": name, "arguments": ""}}
        fragments = [opening, *({"function": {"arguments": piece}} for piece in _pieces(arguments, answer))]
        deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
    finish = [chunk({}, whole["choices"][0]["finish_reason"])]
    if (request.body.get("stream_options") or {}).get("include_usage"):
        finish.append({**head, "choices": [], "usage": whole["usage"]})
    return list(map(chunk, deltas)), [*finish, b"data: [DONE]\n\n"]


def _message(answer, calls, read=json.loads):
    content = [{"type": "thinking", "thinking": answer.thinking, "signature": SIGNATURE}] if answer.thinking else []
    content += [{"type": "text", "text": answer.text}] if answer.text else []
    content += [{"type": "tool_use", "id": key, "name": name, "input": read(text)} for key, name, text in calls]
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": STOP_REASONS[_finish(answer, calls)],
        "stop_sequence": None,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


def _message_events(request, answer):
    whole = _message(answer, _calls(request, answer), read=str)
    opening = {**whole, "id": "mock-1", "model": answer.model or request.body.get("model"), "content": []}
    opening |= {"stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    content = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if (kind := block["type"]) == "tool_use":
            blank = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *_pieces(block["input"], answer)]]
        else:
            blank = {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind], answer)]
        if kind == "thinking":
            blank["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        content.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        content += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        content.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    last = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": answer.output_tokens}}
    return content, [last, {"type": "message_stop"}]


def _response(answer, calls):
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    output = [{"type": "message", "id": "item-1", "role": "assistant", "status": "completed", "content": [part]}]
    for number, (key, name, arguments) in enumerate(calls, 2):
        call = {"type": "function_call", "id": f"item-{number}", "call_id": key, "status": "completed"}
        output.append({**call, "name": name, "arguments": arguments})
    cut = answer.finish == "length"
    return {
        "object": "response",
        "created_at": 1,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": output,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }
