"""What passes between a host and a tool runtime: results, notifications and approvals."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record


class Capability(StrEnum):
    """What a tool needs in order to be called at all."""

    READ = "fs.read"
    WRITE = "fs.write"
    EXEC = "exec"
    SESSION = "session"
    EXTERNAL = "external"


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: str
    is_error: bool = False
    structured: dict[str, Any] | None = None

    @classmethod
    def of(cls, error: ForgeError) -> Self:
        return cls(f"{error.message} {error.hint or ''}".strip(), True, {"error": error.to_json()})

    @property
    def code(self) -> Code | None:
        """Why the call failed. None if it succeeded, or if the tool ran and its own answer is the error."""
        error = self.structured.get("error") if self.is_error and self.structured else None
        code = error.get("code") if isinstance(error, dict) else None
        return Code(code) if isinstance(code, str) and code in Code else None

    @property
    def images(self) -> tuple[str, ...]:
        """Data URLs for the model to look at."""
        items = (self.structured or {}).get("content_items")
        found = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
        return tuple(url for item in found if (url := str(item.get("image_url"))).startswith("data:image/"))

    def for_caller(self, caller: Caller) -> Self:
        """An error says which call it ended."""
        if not (self.code and self.structured):
            return self
        ids = {"session_id": caller.session_id, "turn_id": caller.turn_id, "tool_call_id": caller.call_id}
        error = self.structured["error"] | {name: value for name, value in ids.items() if value}
        return replace(self, structured=self.structured | {"error": error})

    def to_json(self) -> dict[str, Any]:
        extra = {} if self.structured is None else {"structured": self.structured}
        return {"content": self.content, "is_error": self.is_error, **extra}


class Notification(NamedTuple):
    kind: Literal["tool_begin", "tool_end", "exec_output_delta", "plan_updated", "new_context", "user_input_request"]
    payload: dict[str, Any]
    source: str | None
    ts: float
    """Seconds since the epoch."""


class Caller(NamedTuple):
    """Who a call is made for. An approval holds for one subject in one Session."""

    subject: str = "agent"
    session_id: str | None = None
    turn_id: str | None = None
    call_id: str | None = None


class Decision(StrEnum):
    APPROVED = "approved"
    FOR_SESSION = "approved_for_session"
    FOR_PREFIX = "approved_execpolicy_amendment"
    DENIED = "denied"
    ABORT = "abort"

    @property
    def grants(self) -> bool:
        return self not in (Decision.DENIED, Decision.ABORT)


class ApprovalRequest(Record):
    subject: str
    session_id: str | None
    turn_id: str | None
    call_id: str | None
    tool: str
    capability: str
    """The tool's own, or `exec.extended` or `exec.unsandboxed` for a command that asks for more."""
    scope: tuple[str, ...]
    """The resources at stake, such as `cwd:/src/app`, `write:/data` or `network`."""
    arguments: dict[str, Any]
    argument_digest: str
    reason: str
    """Why Forge asks."""
    justification: str | None = None
    """The model's own words, which prove nothing."""
    commands: tuple[tuple[str, ...], ...] = ()
    """The commands that the policy asks about, if the script is plain enough for a prefix to vouch for them."""
    proposed_prefix: tuple[str, ...] | None = None


class Approval(ApprovalRequest):
    decision: Decision
    source: str
    """Who or what decided."""
    decided_at: str
    expires_at: str
