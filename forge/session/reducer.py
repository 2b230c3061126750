"""The Session and Turn state machines. Pure: the same events always give the same state."""

from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_events import CALL_ENDINGS, EVENTS
from forge.protocol.session_policy import Policy
from forge.protocol.session_state import Call, Pending, Session, SessionStatus, Turn, TurnStatus, Usage
from forge.protocol.text import clipped
from forge.protocol.tools import Approval, Capability

S, T = SessionStatus, TurnStatus

SESSION: dict[SessionStatus, dict[str, SessionStatus]] = {
    S.ACTIVE: {
        "turn.started": S.ACTIVE,
        "workspace.restored": S.ACTIVE,
        "session.policy_updated": S.ACTIVE,
        "session.close_requested": S.CLOSING,
        "session.closed": S.CLOSED,
    },
    S.CLOSING: {"session.closed": S.CLOSED},
    S.CLOSED: {},
}
_INTERRUPTIONS = {"turn.cancel_requested": T.CANCELLING, "turn.failed": T.FAILED}
TURN: dict[TurnStatus, dict[str, TurnStatus]] = {
    T.RUNNING: {
        "model.requested": T.RUNNING,
        "tool.requested": T.RUNNING,
        "tool.started": T.RUNNING,
        "tool.approval_resolved": T.RUNNING,
        "tool.approval_required": T.WAITING_APPROVAL,
        "turn.input_requested": T.WAITING_INPUT,
        "turn.completed": T.COMPLETED,
        **_INTERRUPTIONS,
    },
    T.WAITING_INPUT: {"turn.input_provided": T.RUNNING, **_INTERRUPTIONS},
    T.WAITING_APPROVAL: {"tool.approval_resolved": T.RUNNING, **_INTERRUPTIONS},
    T.CANCELLING: {"turn.cancelled": T.CANCELLED},
}
_SESSION_KINDS = frozenset(kind for row in SESSION.values() for kind in row)
_TURN_KINDS = frozenset(kind for row in TURN.values() for kind in row)
_BETWEEN_TURNS = ("turn.started", "workspace.restored", "session.closed")
# Most of a log is deltas, which change no state. Nor does a kind from a newer minor version.
_CHANGING = EVENTS.keys() - {"turn.output_delta", "tool.output_delta"}

type State = tuple[Session, Turn | None]


def reduce(state: State | None, event: Event) -> State:
    if state is None:
        if event.kind != "session.created":
            raise _impossible(event, "comes before session.created")
        return _created(event), None
    if event.kind not in _CHANGING:
        return state
    session, turn = state
    if event.kind == "session.created" or session.status is S.CLOSED:
        raise _impossible(event, f"cannot happen in a Session that is {session.status}")
    return _session(session, event), _turn(turn, event)


def _created(event: Event) -> Session:
    facts = {key: event.payload[key] for key in ("workspace", "provider", "model", "pins", "policy")}
    return Session(
        session_id=event.session_id or "", status=S.ACTIVE, created_at=event.occurred_at, usage=Usage(), **facts
    )


def _session(session: Session, event: Event) -> Session:
    payload = event.payload
    changes: dict[str, Any] = {}
    if event.kind in _SESSION_KINDS:
        if event.kind not in SESSION[session.status]:
            raise _impossible(event, f"cannot happen in a Session that is {session.status}")
        changes["status"] = SESSION[session.status][event.kind]
    match event.kind:
        case "session.policy_updated":
            changes["policy"] = Policy.model_validate(payload["policy"])
        case "session.close_requested" | "session.closed":
            changes["reason"] = payload.get("reason") or session.reason
        case "turn.started":
            changes["turns"] = session.turns + 1
            changes["title"] = session.title or clipped(" ".join(payload["input"][:1000].split()), 80)
            if payload["fresh_context"]:
                changes |= {"context_seq": event.seq, "context_tokens": 0}
        case "turn.new_context_requested":
            changes |= {"context_seq": payload["from_seq"], "context_tokens": 0}
        case "turn.plan_updated":
            changes["plan"] = tuple(payload["plan"])
        case "model.usage_recorded":
            used = Usage.model_validate(payload)
            changes |= {"usage": session.usage.plus(used), "context_tokens": used.input_tokens + used.output_tokens}
        case "tool.approval_resolved" if payload["approval"]["expires_at"] > event.occurred_at:
            standing = [one for one in session.approvals if one.expires_at > event.occurred_at]
            approval = Approval.model_validate(payload["approval"])
            changes["approvals"] = (*standing, approval) if approval.expires_at > approval.decided_at else (*standing,)
    return session.model_copy(update=changes) if changes else session


def _turn(turn: Turn | None, event: Event) -> Turn | None:
    kind, payload = event.kind, event.payload
    if kind in _BETWEEN_TURNS:
        if turn and not turn.status.is_over:
            raise _impossible(event, f"cannot happen while a Turn is {turn.status}")
        if kind != "turn.started":
            return turn
        facts: dict[str, Any] = {"turn_id": event.turn_id, "correlation_id": event.correlation_id}
        return Turn(status=T.RUNNING, started_seq=event.seq, usage=Usage(), **facts)
    if kind.startswith("session."):
        return turn
    if turn is None or turn.status.is_over or turn.turn_id != event.turn_id:
        raise _impossible(event, "belongs to no open Turn")
    changes: dict[str, Any] = {}
    if kind in _TURN_KINDS:
        if kind not in TURN[turn.status]:
            raise _impossible(event, f"cannot happen while a Turn is {turn.status}")
        changes = {"status": TURN[turn.status][kind], "pending": None}
        if changes["status"].is_over and (turn.call or turn.asking_model):
            raise _impossible(event, "comes before a call has ended")
    match kind:
        case "model.requested":
            changes |= {"asking_model": True, "steps": turn.steps + 1, "unsaved_call": None}
        case "model.completed" | "model.failed":
            changes["asking_model"] = False
        case "model.usage_recorded":
            changes["usage"] = turn.usage.plus(Usage.model_validate(payload))
        case "tool.requested":
            can_change = payload["capability"] not in (None, Capability.READ, Capability.SESSION)
            call = Call(call_id=payload["call_id"], tool=payload["tool"], changes=can_change)
            changes |= {"call": call, "unsaved_call": None}
        case "tool.started" if turn.call:
            call = turn.call.model_copy(update={"started": True})
            changes |= {"call": call, "unsaved_call": call.call_id if call.changes else None}
        case "tool.approval_required":
            changes["pending"] = Pending(request_id=event.event_id, kind="approval", request=payload["request"])
        case "turn.input_requested":
            changes["pending"] = Pending(request_id=event.event_id, kind="input", request=payload["request"])
        case "workspace.revision_created":
            changes |= {"revision": payload["revision"], "unsaved_call": None}
        case "turn.failed":
            changes["error"] = payload["error"]
        case _ if kind in CALL_ENDINGS:
            changes |= {"call": None, "pending": None}
    return turn.model_copy(update=changes) if changes else turn


def _impossible(event: Event, why: str) -> ForgeError:
    return ForgeError(Code.INTERNAL, f"Event {event.seq} of Session {event.session_id}, {event.kind}, {why}.")
