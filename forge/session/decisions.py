"""Which events a command, or the loss of an owner, gives rise to. Pure: a refusal is raised, and nothing is done."""

from datetime import datetime
from typing import Any, NamedTuple

from forge.protocol import session_commands as commands
from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError, concerning, suggest
from forge.protocol.events import MAJOR, require_format
from forge.protocol.session_commands import CHANGES, Command, Payload
from forge.protocol.session_state import Pending, SessionStatus, Snapshot, Turn, TurnStatus
from forge.protocol.tools import ApprovalRequest, Decision
from forge.session.redaction import MARK
from forge.workspace.settings import validate
lazy from forge.tools.gate import decided

UNKNOWN = "The call was interrupted. It may have run wholly, in part or not at all, so check before you repeat it."
NOT_RUN = "The call was not run."


class Fact(NamedTuple):
    """An event that has no number yet."""

    kind: str
    payload: dict[str, Any]


def parse_command(fields: object) -> Command:
    # Checked first, because a later major version may not fit the model at all.
    if isinstance(fields, dict) and isinstance(version := fields.get("version"), dict):
        require_format("The command", version.get("major", MAJOR), MAJOR)
    return validate(Command, fields, "The command")


def payload_of(command: Command) -> Payload:
    with concerning(command.session_id):
        require_format("The command", command.version.major, MAJOR)
        if command.kind not in CHANGES:
            message = f"There is no command '{command.kind}' that changes a Session."
            raise ForgeError(Code.VALIDATION, message, hint=suggest(command.kind, CHANGES))
        return validate(CHANGES[command.kind], command.payload, command.kind)


def fingerprint(command: Command, secret: list[str]) -> str:
    """Without the `secret` answers, which could be guessed from their hash."""
    payload = command.payload
    if secret and isinstance(answers := payload.get("answers"), dict):
        payload = payload | {"answers": answers | dict.fromkeys(secret)}
    try:
        return digest_of([command.kind, payload])
    except ValueError, TypeError, RecursionError:
        hint = "Leave out NaN, Infinity and very deep nesting."
        raise ForgeError(Code.VALIDATION, f"The payload of {command.kind} is not plain JSON.", hint=hint) from None


def decide(now: Snapshot, asked: Payload, actor: str, moment: datetime) -> list[Fact]:
    """No facts means that what was asked for holds already. An undo is only checked here."""
    turn, session = now.open_turn, now.session
    match asked:
        case commands.CreateSession():
            raise _conflict(f"There is a Session {session.session_id} already.", "Choose another id.")
        case commands.CancelTurn(turn_id=named):
            return _cancel(turn, asked.reason) if turn and turn.turn_id == named else []
        case commands.CloseSession():
            return _close(now, asked)
        case commands.ResolveApproval():
            request = ApprovalRequest.model_validate(_pending(turn, "approval", asked.request_id).request)
            approval = decided(request, asked.decision, actor, moment).to_json()
            resolved = Fact("tool.approval_resolved", {"request_id": asked.request_id, "approval": approval})
            return [resolved, *(_cancel(turn, "An approval was refused.") if asked.decision is Decision.ABORT else ())]
        case commands.ProvideInput():
            return [_answered(_pending(turn, "input", asked.request_id), asked.answers)]
    if session.status is not SessionStatus.ACTIVE:
        message = f"Session {session.session_id} is {session.status}. {session.reason or ''}".strip()
        raise _conflict(message, "Start a new one.")
    if isinstance(asked, commands.UpdateSessionPolicy):
        return [Fact("session.policy_updated", {"policy": session.policy.changed(asked.policy).to_json()})]
    if turn:
        message = f"Session {session.session_id} has a Turn that is {turn.status.replace('_', ' for ')}."
        raise _conflict(message, f"Wait for it, or stop it: forge session cancel {session.session_id}")
    if isinstance(asked, commands.StartTurn):
        return [Fact("turn.started", {"input": asked.input, "fresh_context": asked.fresh_context})]
    return []


def can_wait_alone(turn: Turn) -> bool:
    """Whether nothing is under way but a person's answer, so that the Turn needs no process until that comes."""
    return bool(turn.pending and turn.call and (turn.pending.kind == "input" or not turn.call.started))


def needs_recovery(now: Snapshot) -> bool:
    """Of a Session that has no owner."""
    turn, is_closing = now.open_turn, now.session.status is SessionStatus.CLOSING
    # A write that was cut short can leave a request to close without the cancellation that came with it.
    return not can_wait_alone(turn) or (is_closing and now.session.policy.on_close == "cancel") if turn else is_closing


def unfinished_calls(now: Snapshot, error: ForgeError, *, stopped: bool) -> list[Fact]:
    """`stopped` says that the model call was seen to end. Nothing is ever tried again."""
    if (turn := now.open_turn) is None:
        return []
    facts = []
    if turn.asking_model:
        outcome = ("cancelled" if error.code is Code.CANCELLED else "failed") if stopped else "unknown"
        facts.append(Fact("model.failed", {"outcome": outcome, "error": described(error, now)}))
    if call := turn.call:
        cancelled = turn.status is TurnStatus.CANCELLING and not call.started
        outcome = "unknown" if call.started else "cancelled" if cancelled else "failed"
        result = {"outcome": outcome, "content": UNKNOWN if call.started else NOT_RUN, "is_error": True}
        ended = {"call_id": call.call_id, "tool": call.tool, **result, "error": described(error, now)}
        facts.append(Fact("tool.cancelled" if cancelled else "tool.failed", ended))
    return facts


def ending(now: Snapshot, result: Fact | ForgeError) -> list[Fact]:
    """Ends the open Turn, whose work has stopped, and the Session if that was waiting to close."""
    facts = []
    if turn := now.open_turn:
        if turn.status is TurnStatus.CANCELLING:
            facts.append(Fact("turn.cancelled", {}))
        else:
            facts.append(result if isinstance(result, Fact) else Fact("turn.failed", {"error": described(result, now)}))
    if now.session.status is SessionStatus.CLOSING:
        facts.append(Fact("session.closed", {"reason": now.session.reason}))
    return facts


def described(error: ForgeError, now: Snapshot) -> dict[str, Any]:
    turn = now.turn
    call = {"tool_call_id": turn.call.call_id} if turn and turn.call else {}
    return error.to_json() | {"session_id": now.session.session_id, "turn_id": turn and turn.turn_id, **call}


def _cancel(turn: Turn | None, reason: str | None) -> list[Fact]:
    is_due = turn and turn.status is not TurnStatus.CANCELLING
    return [Fact("turn.cancel_requested", {"reason": reason})] if is_due else []


def _close(now: Snapshot, asked: commands.CloseSession) -> list[Fact]:
    session, turn = now.session, now.open_turn
    if turn is None:
        return [] if session.status is SessionStatus.CLOSED else [Fact("session.closed", {"reason": asked.reason})]
    facts = (
        [Fact("session.close_requested", {"reason": asked.reason})] if session.status is SessionStatus.ACTIVE else []
    )
    return facts + (_cancel(turn, asked.reason) if asked.cancel or session.policy.on_close == "cancel" else [])


def _pending(turn: Turn | None, kind: str, request_id: str) -> Pending:
    if turn and turn.pending and (turn.pending.kind, turn.pending.request_id) == (kind, request_id):
        return turn.pending
    message = f"The Session is not waiting for the {kind} '{request_id}'."
    raise _conflict(message, "It may have been answered or cancelled. See `forge session show`.")


def _answered(pending: Pending, answers: dict[str, list[str]]) -> Fact:
    questions = {one["id"]: one for one in pending.request["questions"]}
    if answers.keys() != questions.keys():
        message = f"The answers are for {sorted(answers)}, and the questions are {sorted(questions)}."
        raise ForgeError(Code.VALIDATION, message, hint="Answer each question, by its id.")
    secret = [name for name, one in questions.items() if one["isSecret"]]
    stored = answers | {name: [MARK] for name in secret}
    return Fact("turn.input_provided", {"request_id": pending.request_id, "answers": stored, "secret": secret})


def _conflict(message: str, hint: str) -> ForgeError:
    return ForgeError(Code.CONFLICT, message, hint=hint)
