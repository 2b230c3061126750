"""What a conversation with a model is made of, whichever API carries it."""

from typing import Any, Literal

from pydantic import JsonValue

from forge.protocol.records import Record


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be malformed."""


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """The call that a `tool` message answers."""
    is_error: bool = False
    images: tuple[str, ...] = ()
    """Data URLs, on a `user` or `tool` message."""
    opaque: JsonValue = None
    """What an API needs handed back verbatim, such as signed thinking blocks."""


class ToolSchema(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema for the arguments."""
    strict: bool = False
    """Has the vendor hold the arguments to that schema."""

    def openai(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function | self._strictness()}

    def anthropic(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description,
            "input_schema": self.parameters,
        } | self._strictness()

    def _strictness(self) -> dict[str, Any]:
        return {"strict": True} if self.strict else {}
