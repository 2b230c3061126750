"""What the model sees, as a projection of the log. Pure, so a restart changes nothing in it."""

from forge.protocol.conversation import Message, ToolCall
from forge.protocol.events import Event
from forge.protocol.session_events import CALL_ENDINGS, TURN_ENDINGS
from forge.session.decisions import NOT_RUN

KINDS = frozenset(
    {"turn.started", "turn.plan_updated", "turn.new_context_requested", "model.completed", "workspace.restored"}
    | {*CALL_ENDINGS, *TURN_ENDINGS}
)


class Conversation:
    def __init__(self, instructions: str) -> None:
        self._opening = [Message(role="system", text=instructions)] if instructions else []
        self._input = ""
        self._plan: list[dict[str, str]] = []
        self._wants_fresh = False
        self.messages = list(self._opening)
        self.unanswered: list[ToolCall] = []
        """Of the last reply. They are made one at a time, in order."""

    def apply(self, event: Event) -> None:
        """`event` has its artifacts read back in."""
        payload = event.payload
        match event.kind:
            case "turn.started":
                self._input = payload["input"]
                if payload["fresh_context"]:
                    self.messages = list(self._opening)
                self._tell(self._input)
            case "turn.plan_updated":
                self._plan = payload["plan"]
            case "turn.new_context_requested":
                self._wants_fresh = True
            case "model.completed":
                reply = Message.model_validate(payload["message"])
                # Both APIs refuse a conversation that holds an empty reply.
                if reply.text.strip() or reply.tool_calls:
                    self.messages.append(reply)
                self.unanswered = list(reply.tool_calls)
            case "workspace.restored" if payload["changed"]:
                self._tell(f"(The user undid earlier changes to these files: {', '.join(payload['paths'])})")
            case kind if kind in CALL_ENDINGS and self.unanswered:
                self._answer(payload["content"], payload["is_error"], tuple(payload.get("images") or ()))
            case kind if kind in TURN_ENDINGS:
                while self.unanswered:
                    self._answer(NOT_RUN, True, ())
                if kind == "turn.cancelled":
                    self._tell("(The user stopped you here.)")

    def _tell(self, text: str) -> None:
        # Many chat templates insist that the roles alternate.
        if self.messages and self.messages[-1].role == "user":
            text = f"{self.messages.pop().text}\n\n{text}"
        self.messages.append(Message(role="user", text=text))

    def _answer(self, content: str, is_error: bool, images: tuple[str, ...]) -> None:
        call = self.unanswered.pop(0)
        # OpenAI's API has no flag for an error.
        text = f"Error: {content}" if is_error else content
        self.messages.append(
            Message(role="tool", text=text, tool_call_id=call.id, is_error=is_error, images=(*images,))
        )
        if self._wants_fresh and not self.unanswered:
            self._wants_fresh, self.messages = False, list(self._opening)
            plan = "".join(f"\n- {step['step']} ({step['status']})" for step in self._plan)
            self._tell(self._input)
            self._tell(f"(You began this task, then asked for a fresh context.{plan and ' Your plan:'}{plan})")
