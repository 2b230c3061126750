"""The payload of each kind of Session event. The published schemas come from these, and tests hold events to them."""

from typing import Any, Literal

from pydantic import Field

from forge.protocol.conversation import Message
from forge.protocol.session_commands import Payload
from forge.protocol.session_policy import Policy
from forge.protocol.session_state import Pin, Usage
from forge.protocol.tools import Approval, ApprovalRequest


class Artifact(Payload):
    hash: str
    """BLAKE3. With the Session's id, it is the reference that `read_artifact` takes."""
    size: int
    media_type: str


class Error(Payload):
    code: str
    message: str
    hint: str | None = None
    retryable: bool
    origin: str
    details: dict[str, Any]
    session_id: str | None = None
    turn_id: str | None = None
    tool_call_id: str | None = None


class Facts(Payload):
    artifacts: dict[str, Artifact] = Field(default_factory=dict)
    """By the name of a field that was too large. The field keeps the start of a text, or is null."""


class Commanded(Facts):
    actor: str | None = None
    command_digest: str | None = None
    """On a command's first event. It tells a retry from another command with the same id."""
    command_cause: str | None = None
    """Likewise, the command's own `causation_id`, if it had one."""


class SessionCreated(Commanded):
    provider: str
    model: str
    provider_settings: dict[str, Any]
    workspace: str
    instructions: str
    pins: list[Pin]
    policy: Policy


class PolicyUpdated(Commanded):
    policy: Policy


class Closing(Commanded):
    reason: str | None = None


class TurnStarted(Commanded):
    input: str
    fresh_context: bool


class Delta(Facts):
    text: str


class TurnCompleted(Facts):
    output: str
    """The last reply."""
    truncated: bool


class Failure(Facts):
    error: Error


class InputRequested(Facts):
    call_id: str
    request: dict[str, Any]


class InputProvided(Commanded):
    request_id: str
    answers: dict[str, list[str]]
    secret: list[str] = Field(default_factory=list)
    """The questions whose answers are not stored."""
    timed_out: bool = False


class PlanUpdated(Facts):
    plan: list[dict[str, str]]
    explanation: str | None = None


class NewContext(Facts):
    from_seq: int
    """The `turn.started` whose input the new context begins with."""


class ModelRequested(Facts):
    step: int


class ModelRetried(Facts):
    reason: str


class ModelCompleted(Facts):
    message: Message | None
    model: str
    truncated: bool


class ModelFailed(Failure):
    outcome: Literal["failed", "cancelled", "unknown"]


class OfCall(Facts):
    call_id: str
    tool: str


class ToolRequested(OfCall):
    arguments: str
    """JSON text as the model wrote it."""
    argument_digest: str
    capability: str | None
    """Null for a tool that does not exist."""


class ToolStarted(OfCall):
    settings: dict[str, Any] | None = None
    """The keys of `[tools]` that differ from the defaults. On a Turn's first call, and again if they change."""


class ApprovalRequired(Facts):
    call_id: str
    request: ApprovalRequest


class ApprovalResolved(Commanded):
    request_id: str | None
    """Null if an earlier approval covered the call."""
    approval: Approval


class ToolDelta(Delta):
    call_id: str


class ToolEnded(OfCall):
    outcome: Literal["completed", "failed", "cancelled", "unknown"]
    """`unknown`: it may have run wholly, in part or not at all."""
    content: str
    """What the model is told."""
    is_error: bool
    structured: dict[str, Any] | None = None
    images: list[str] | None = None
    output: str | None = None
    """All the live output, if there was more than the deltas hold."""
    error: Error | None = None


class RevisionCreated(Facts):
    revision: str
    previous: str | None
    reason: Literal["turn_start", "before_tool", "tool", "turn_end", "recovery"]
    call_id: str | None = None
    by_agent: bool
    """Whether the changes since `previous` count as the Turn's, so that an undo takes them back."""
    changed: int
    paths: list[str]
    """The first hundred that changed."""


class Restored(Commanded):
    undone_turn: str
    undone_call: str | None
    previous: str | None
    """Holds the files as they were before the undo. Null if there was nothing left to change."""
    changed: int
    paths: list[str]
    blocked: dict[str, str]
    """Paths that could not be restored, and why."""
    overwritten: list[str] = Field(default_factory=list)
    """The first hundred restored paths that had been changed again since. `previous` holds those changes."""


EVENTS: dict[str, type[Payload]] = {
    "session.created": SessionCreated,
    "session.policy_updated": PolicyUpdated,
    "session.close_requested": Closing,
    "session.closed": Closing,
    "turn.started": TurnStarted,
    "turn.output_delta": Delta,
    "turn.input_requested": InputRequested,
    "turn.input_provided": InputProvided,
    "turn.plan_updated": PlanUpdated,
    "turn.new_context_requested": NewContext,
    "turn.cancel_requested": Closing,
    "turn.cancellation_pending": Facts,
    "turn.cancelled": Facts,
    "turn.completed": TurnCompleted,
    "turn.failed": Failure,
    "model.requested": ModelRequested,
    "model.retried": ModelRetried,
    "model.completed": ModelCompleted,
    "model.failed": ModelFailed,
    "model.usage_recorded": Usage,
    "tool.requested": ToolRequested,
    "tool.approval_required": ApprovalRequired,
    "tool.approval_resolved": ApprovalResolved,
    "tool.started": ToolStarted,
    "tool.output_delta": ToolDelta,
    "tool.completed": ToolEnded,
    "tool.failed": ToolEnded,
    "tool.cancelled": ToolEnded,
    "workspace.revision_created": RevisionCreated,
    "workspace.restored": Restored,
}
TURN_ENDINGS = ("turn.completed", "turn.failed", "turn.cancelled")
CALL_ENDINGS = ("tool.completed", "tool.failed", "tool.cancelled")
