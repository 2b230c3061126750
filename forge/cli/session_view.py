"""Sessions, their requests and their events, as text."""

import json
import shlex
from datetime import datetime
from typing import Any

from forge.cli.asking import show_question, show_request
from forge.cli.terminal import Part, faint, retyped, say, show_next, styled, table
from forge.cli.transcript import plan_step, some_paths, spent
from forge.protocol.events import Event
from forge.protocol.session_policy import Policy
from forge.protocol.session_state import Pending, Snapshot
from forge.protocol.text import clipped, counted
from forge.protocol.tools import ApprovalRequest

_COLOURS = {"running": "cyan", "waiting_approval": "yellow", "waiting_input": "yellow", "cancelling": "yellow"}


def as_json(now: Snapshot) -> dict[str, Any]:
    return {"session_id": now.session.session_id, "turn_id": now.turn and now.turn.turn_id} | now.to_json()


def show_sessions(sessions: list[Snapshot]) -> None:
    if not sessions:
        say(retyped("There are no Sessions yet. Start one with `forge chat` or `forge run PROMPT`."))
    table(
        [
            (
                styled(one.session.session_id, "cyan", bold=False),
                _state(one),
                f"{_local(one.session.created_at):%Y-%m-%d %H:%M}",
                counted(one.session.turns, "Turn"),
                clipped(one.session.title, 50),
            )
            for one in sessions
        ]
    )


def show_session(now: Snapshot) -> None:
    session, turn = now.session, now.turn
    rows: list[tuple[Part, Part]] = [
        ("Session", styled(session.session_id, "cyan")),
        ("State", _state(now)),
        ("Reason", session.reason or ""),
        ("Title", session.title),
        ("Began", f"{_local(session.created_at):%Y-%m-%d %H:%M}"),
        ("Model", f"{session.model} ({session.provider})"),
        ("Pins", ", ".join(f"{pin.target} {pin.content_hash[:12]}" for pin in session.pins)),
        ("Used", f"{counted(session.turns, 'Turn')}, {counted(now.seq, 'event')}, {spent(session.usage)}"),
        ("Last Turn", f"{turn.turn_id}, {turn.status}, {counted(turn.steps, 'step')}" if turn else ""),
        ("Calling", turn.call.tool if turn and turn.call else ""),
        ("Error", turn.error["message"] if turn and turn.error else ""),
    ]
    table([row for row in rows if row[1]])
    if session.plan:
        say("Plan")
    for step in session.plan:
        say(*plan_step(step))
    if turn and turn.pending:
        show_pending(session.session_id, turn.pending, err=False)
    elif now.state != "closed":
        show_next(f"forge {'session attach' if now.open_turn else 'chat --session'} {session.session_id}")


def show_pending(session_id: str, pending: Pending, *, err: bool) -> None:
    """The request whole, and what to type to settle it."""
    named = f"{session_id} {pending.request_id}"
    if pending.kind == "approval":
        show_request(ApprovalRequest.model_validate(pending.request), err=err)
        command, remark = f"forge session approve {named}", "  (or add --deny)"
    else:
        for question in pending.request["questions"]:
            show_question(question, err=err)
        answers = (f"--answer {shlex.quote(one['id'])}=TEXT" for one in pending.request["questions"])
        command, remark = f"forge session answer {named} {' '.join(answers)}", ""
    say("The Turn waits for: ", styled(retyped(command), "cyan"), remark, err=err)


def show_policy(policy: Policy) -> None:
    table([(key, json.dumps(value)) for key, value in policy.to_json().items()])


def show_event(event: Event) -> None:
    facts = {key: value for key, value in event.payload.items() if key != "command_digest" and value is not None}
    summary = clipped(json.dumps(facts, ensure_ascii=False)[1:-1], 160)
    say(f"{event.seq:>5} ", faint(f"{_local(event.occurred_at):%H:%M:%S} "), styled(event.kind), f" {summary}".rstrip())


def show_undone(facts: dict[str, Any], *, err: bool = False) -> None:
    say(f"Undone: {some_paths(facts)}" if facts["changed"] else "No file was changed back.", err=err)
    for path, reason in facts["blocked"].items():
        say(styled("Not restored: ", "yellow"), f"{path} {reason}.", err=True)
    for path in facts.get("overwritten", ()):
        say(styled("Later changes went too: ", "yellow"), path, err=True)
    if facts["previous"]:
        say("To get back what was there: ", styled(f"forge restore {facts['previous'][:12]}", "cyan"), err=err)


def _state(now: Snapshot) -> Part:
    return styled(now.state, _COLOURS.get(now.state), bold=False)


def _local(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp).astimezone()
