"""What a client can ask of a Session, and the envelope that carries it."""

import json
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import CURRENT, Version
from forge.protocol.records import Record
from forge.protocol.session_policy import PolicyChange
from forge.protocol.tools import Decision

MAX_INPUT = 4 * 2**20
MAX_LABEL = 200
MAX_REASON = 4096
MAX_COMMAND_BYTES = 32 * 2**20
ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

Id = Annotated[str, Field(pattern=ID_PATTERN)]
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]


class Payload(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)


class CreateSession(Payload):
    """Freezes the provider, the policy and the active prompts and skills. What is left out comes from `[agent]`."""

    provider: str | None = None
    """The name of one in the workspace's configuration."""
    instructions: str | None = Field(default=None, max_length=MAX_INPUT)
    """Follows the pinned prompts."""
    prompts: tuple[str, ...] | None = None
    skills: tuple[str, ...] | None = None
    policy: PolicyChange = Field(default_factory=PolicyChange)


class StartTurn(Payload):
    input: str = Field(pattern=r"\S", max_length=MAX_INPUT)
    fresh_context: bool = False
    """Whether the model is to see nothing of earlier Turns."""


class CancelTurn(Payload):
    """A request. Only `turn.cancelled` says that everything has stopped."""

    turn_id: str
    reason: str | None = Field(default=None, max_length=MAX_REASON)


class ProvideInput(Payload):
    request_id: str
    """The `event_id` of the `turn.input_requested`."""
    answers: dict[str, list[Annotated[str, Field(max_length=2**16)]]]
    """By question id."""


class ResolveApproval(Payload):
    request_id: str
    """The `event_id` of the `tool.approval_required`."""
    decision: Decision


class UpdateSessionPolicy(Payload):
    """Holds from the next model call or tool call."""

    policy: PolicyChange


class CloseSession(Payload):
    reason: str | None = Field(default=None, max_length=MAX_REASON)
    cancel: bool = False
    """Cancels a Turn under way, whatever the policy's `on_close`."""


class UndoChanges(Payload):
    """Takes back what a Turn, or one tool call, did to the workspace. Left out, the last Turn that is not undone."""

    turn_id: str | None = None
    call_id: str | None = None


class GetSessionSnapshot(Payload):
    pass


class SubscribeEvents(Payload):
    after_seq: int = Field(default=0, ge=0)


CHANGES: dict[str, type[Payload]] = {
    kind.__name__: kind
    for kind in (
        CreateSession,
        StartTurn,
        CancelTurn,
        ProvideInput,
        ResolveApproval,
        UpdateSessionPolicy,
        CloseSession,
        UndoChanges,
    )
}
QUERIES: dict[str, type[Payload]] = {kind.__name__: kind for kind in (GetSessionSnapshot, SubscribeEvents)}


class Command(Payload):
    protocol: Literal["forge.session"] = "forge.session"
    version: Version = Field(default_factory=lambda: CURRENT)
    kind: str
    command_id: Label
    """Sending it again gives the first result, and repeats nothing."""
    session_id: Id
    expected_seq: int | None = Field(default=None, ge=0)
    """If given, the command is a conflict unless this is the Session's last event."""
    correlation_id: Label | None = None
    """Of the user's operation that this is part of. Left out, its own id."""
    causation_id: Label | None = None
    """The command or event that led to this one."""
    actor: Label | None = None
    """Who is acting, for the record."""
    payload: dict[str, Any] = Field(default_factory=dict)

    def to_wire(self) -> bytes:
        """In UTF-8, since the longest input may not fit in ASCII's escapes. A lone surrogate keeps its escape."""
        text = json.dumps(self.to_json(), ensure_ascii=False, separators=(",", ":"), allow_nan=False)
        if len(data := text.encode(errors="backslashreplace")) > MAX_COMMAND_BYTES:
            raise ForgeError(Code.VALIDATION, f"The command is over {MAX_COMMAND_BYTES >> 20} MiB.", hint="Send less.")
        return data


class Receipt(Payload):
    """The command is on the disk."""

    session_id: str
    turn_id: str | None = None
    seq: int
    """The command's first event. For one that changed nothing, the Session's last."""
    result: dict[str, Any] | None = None
    """For UndoChanges, the payload of its `workspace.restored`."""
