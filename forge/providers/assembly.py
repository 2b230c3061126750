"""A stream's events, put together into the reply that the server would have sent whole. No I/O."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field

from forge.providers import faults
from forge.providers.dialects import MESSAGES, Dialect, Json

# For each kind of Anthropic delta, its own field and the field of the block that it adds to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


@dataclass
class _Part:
    """A JSON object, some of whose strings arrive in pieces."""

    fixed: Json = field(default_factory=dict)
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, key: str, piece: object) -> str:
        if piece is None:
            return ""
        if not isinstance(piece, str):
            raise TypeError("not text")
        self.pieces[key].append(piece)
        return piece

    def whole(self) -> Json:
        return self.fixed | {key: "".join(pieces) for key, pieces in self.pieces.items()}


class Assembly(ABC):
    def __init__(self) -> None:
        self.ended = False
        self._begun = False

    @staticmethod
    def of(dialect: Dialect) -> Assembly:
        return _Messages() if dialect is MESSAGES else _Chat()

    def add(self, data: str) -> str:
        """The text that an event adds. Raises Fault at an error, or at an event that makes no sense."""
        if data.strip() in ("", "[DONE]"):
            self.ended = bool(data.strip())
            return ""
        try:
            event = json.loads(data)
            if event.get("error") or event.get("type") == "error":
                raise faults.from_event(data.encode(), first=not self._begun)
            self._begun = True
            return self._take(event)
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise faults.from_body(data.encode()) from None

    def body(self) -> Json:
        """Raises Fault unless the server said that the reply was over."""
        if (body := self._finished()) is None:
            raise faults.broken_off()
        return body

    @abstractmethod
    def _take(self, event: Json) -> str: ...

    @abstractmethod
    def _finished(self) -> Json | None: ...


class _Chat(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._message = _Part({"role": "assistant"})
        self._calls: list[tuple[Json, _Part]] = []
        self._open: dict[int | None, tuple[Json, _Part]] = {}
        self._finish: str | None = None

    def _take(self, event: Json) -> str:
        self._head |= {key: event[key] for key in ("model", "usage", "service_tier") if event.get(key)}
        text = ""
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                raise faults.from_event(json.dumps(choice).encode(), first=False)
            delta = choice.get("delta") or {}
            text += self._message.add("content", delta.get("content") or delta.get("refusal"))
            self._message.add("reasoning_content", delta.get("reasoning_content"))
            for fragment in delta.get("tool_calls") or ():
                self._take_call(fragment)
            self._finish = choice.get("finish_reason") or self._finish
        return text

    def _take_call(self, fragment: Json) -> None:
        index, named, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        call = self._open.get(index)
        # Some servers give every call the same index, or none, so that only the id tells them apart.
        if call is None or (named and function.get("name") and call[0].get("id") not in (None, named)):
            self._open[index] = call = {}, _Part()
            self._calls.append(call)
        head, part = call
        for key in ("id", "extra_content"):
            if fragment.get(key):
                head.setdefault(key, fragment[key])
        # Others repeat the whole name in every fragment.
        if part.pieces["name"] != [function.get("name")]:
            part.add("name", function.get("name") or None)
        arguments = function.get("arguments")
        part.add("arguments", json.dumps(arguments) if isinstance(arguments, dict) else arguments)

    def _finished(self) -> Json | None:
        if self._finish is None:
            return None
        calls = [{**head, "function": part.whole()} for head, part in self._calls]
        message = {**self._message.whole(), "tool_calls": calls}
        return {**self._head, "choices": [{"message": message, "finish_reason": self._finish}]}


class _Messages(Assembly):
    """A block's `input` is left as the JSON text that the model wrote."""

    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, _Part] = {}
        self._stopped = False

    def _take(self, event: Json) -> str:
        match event["type"]:
            case "message_start":
                if self._head:
                    raise ValueError("a second message")
                self._head = dict(event["message"])
                self._usage = dict(self._head.get("usage") or {})
            case "content_block_start":
                block = dict(event["content_block"])
                self._blocks[event["index"]] = part = _Part(block)
                part.add("thinking", block.get("thinking"))
                return part.add("text", block["text"]) if block["type"] == "text" else ""
            case "content_block_delta" if (delta := event["delta"])["type"] in _DELTAS:
                source, target = _DELTAS[delta["type"]]
                part = self._blocks[event["index"]]
                piece = part.add(target, delta[source] or None)
                return piece if target == "text" == part.fixed["type"] else ""
            case "message_delta":
                self._head |= event["delta"]
                # The counts are totals so far, and one that has not changed may be left out.
                self._usage |= {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            case "message_stop":
                self.ended = self._stopped = True
        return ""

    def _finished(self) -> Json | None:
        if not (self._stopped and self._head.get("stop_reason")):
            return None
        return {**self._head, "usage": self._usage, "content": [part.whole() for part in self._blocks.values()]}
