"""What a Session's events add up to."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import ConfigDict, computed_field

from forge.protocol.session_commands import Payload
from forge.protocol.session_policy import Policy
from forge.protocol.tools import Approval


class SessionStatus(StrEnum):
    ACTIVE = "active"
    CLOSING = "closing"
    CLOSED = "closed"


class TurnStatus(StrEnum):
    RUNNING = "running"
    WAITING_INPUT = "waiting_input"
    WAITING_APPROVAL = "waiting_approval"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_over(self) -> bool:
        return self in (TurnStatus.COMPLETED, TurnStatus.FAILED, TurnStatus.CANCELLED)


class Usage(Payload):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0
    """US dollars. Null once any reply's price is unknown."""

    def plus(self, more: Usage) -> Usage:
        return Usage(
            input_tokens=self.input_tokens + more.input_tokens,
            output_tokens=self.output_tokens + more.output_tokens,
            cost=None if self.cost is None or more.cost is None else self.cost + more.cost,
        )


class Pin(Payload):
    """A target's version, as it was active when the Session began."""

    target: str
    kind: Literal["prompt", "skill"]
    content_hash: str


class Call(Payload):
    """A tool call that has no terminal event yet."""

    call_id: str
    tool: str
    started: bool = False
    changes: bool = False
    """Whether the tool can change the workspace."""


class Pending(Payload):
    """What a Turn waits for."""

    request_id: str
    kind: Literal["approval", "input"]
    request: dict[str, Any]
    """An ApprovalRequest, or the arguments of `request_user_input`."""


class Turn(Payload):
    turn_id: str
    status: TurnStatus
    started_seq: int
    """Subscribe after the event before this one to see the whole Turn."""
    correlation_id: str | None
    steps: int = 0
    usage: Usage
    asking_model: bool = False
    call: Call | None = None
    pending: Pending | None = None
    revision: str | None = None
    """The workspace as the Turn last saved it."""
    unsaved_call: str | None = None
    """The call that may have changed it since."""
    error: dict[str, Any] | None = None


class Session(Payload):
    session_id: str
    status: SessionStatus
    created_at: str
    workspace: str
    provider: str
    model: str
    pins: tuple[Pin, ...]
    policy: Policy
    usage: Usage
    title: str = ""
    """The start of the first Turn's input."""
    turns: int = 0
    plan: tuple[dict[str, str], ...] = ()
    context_seq: int = 1
    """The model sees nothing from before this event."""
    context_tokens: int = 0
    approvals: tuple[Approval, ...] = ()
    """Those that hold for later calls too."""
    reason: str | None = None
    """Why it was closed."""


class Snapshot(Payload):
    # `state` is written but never read back.
    model_config = ConfigDict(extra="ignore")

    session: Session
    turn: Turn | None = None
    """The latest."""
    seq: int

    @property
    def open_turn(self) -> Turn | None:
        return None if self.turn is None or self.turn.status.is_over else self.turn

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> str:
        """The open Turn's status, else `active` or `closed`."""
        return (self.open_turn or self.session).status.value
