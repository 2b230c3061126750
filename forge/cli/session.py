"""`forge session`"""

import sys
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Annotated, Any

import typer

from forge.cli import session_view as view
from forge.cli.asking import show_request
from forge.cli.connection import LATEST, Instructions, Provider, Settings, named_in_log, policy_of, setup_of
from forge.cli.following import REQUESTS, Follower
from forge.cli.piped import name_of, read_text
from forge.cli.screen import Screen
from forge.cli.session_verbs import CHANGING, Given, app, verb
from forge.cli.shell import NO
from forge.cli.terminal import emit, is_interactive, say
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import CURRENT
from forge.protocol.json_values import read_json
from forge.protocol.mistakes import mistake, quoted
from forge.protocol.session_commands import MAX_COMMAND_BYTES, Receipt
from forge.protocol.session_state import Pending, Snapshot, TurnStatus
from forge.protocol.tools import ApprovalRequest, Decision
from forge.session.client import ForgeClient
from forge.session.decisions import parse_command, payload_of
lazy from forge.cli import keyboard

__all__ = ["app"]

Named = Annotated[str | None, typer.Argument(metavar="[SESSION]", help="[default: the latest that fits]")]
Request = Annotated[str | None, typer.Argument(metavar="[REQUEST]", help="As `forge session show` gives it.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="For the record.")]
TurnId = Annotated[str | None, typer.Option("--turn", metavar="ID", help="This Turn, rather than the last.")]


@verb()
async def list_(given: Given) -> None:
    """List the Sessions, newest first."""
    sessions = await given.client.list_sessions()
    if given.json:
        emit({"sessions": list(map(view.as_json, sessions))})
    else:
        view.show_sessions(sessions)


@verb()
async def show(given: Given, session: Named = None) -> None:
    """Show a Session's state, and what it waits for."""
    now = await given.find(session, _is_in_use)
    if given.json:
        emit(view.as_json(now))
    else:
        view.show_session(now)


@verb()
async def events(
    given: Given,
    session: Named = None,
    after: Annotated[int, typer.Option("--after", "--after-seq", metavar="N", min=0, help="Begin past this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the Session closes.")] = False,
) -> None:
    """Print a Session's events, one a line."""
    now = await given.find(session, _is_in_use)
    async with aclosing(given.client.subscribe(now.session.session_id, after, follow=follow)) as stream:
        async for event in stream:
            if given.json:
                emit(event.to_json())
            else:
                view.show_event(event)
            if follow:
                sys.stdout.flush()


@verb()
async def attach(given: Given, session: Named = None) -> int:
    """Show the last Turn from its start, and follow it to its end."""
    now = await given.find(session, lambda one: one.turn)
    if now.turn is None:
        hint = f"Begin one: forge chat --session {now.session.session_id}"
        raise ForgeError(Code.CONFLICT, f"Session {now.session.session_id} has had no Turn.", hint=hint)
    with Follower(given.client, now.session.session_id, Screen(), is_attaching=True) as follower:
        await follower.follow(now.turn.turn_id, now.turn.started_seq)
        return await follower.report(json=given.json)


@verb(*CHANGING)
async def cancel(given: Given, session: Named = None, turn: TurnId = None, reason: Reason = None) -> None:
    """Cancel the Turn under way. Returns once all that it started has stopped."""
    now = await given.find(session, lambda one: one.open_turn)
    session_id = now.session.session_id
    last = now.turn.turn_id if now.turn else None
    turn_id = last if turn is None else await _turn_id(given.client, session_id, turn)
    receipt = Receipt(session_id=session_id, seq=now.seq)
    if turn_id is not None:
        receipt = await given.client.cancel_turn(
            session_id, turn_id, given.command_id, reason=reason, expected_seq=given.expected_seq
        )
        await _until_stopped(given.client, session_id)
    is_stopped = now.open_turn and now.open_turn.turn_id == turn_id
    given.report(receipt, f"Turn {turn_id} has stopped." if is_stopped else "There was nothing to cancel.")


@verb(*CHANGING)
async def approve(
    given: Given,
    session: Named = None,
    request: Request = None,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse it. The Turn goes on.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Refuse it, and cancel the Turn.")] = False,
    for_session: Annotated[bool, typer.Option("--for-session", help="Allow this same call again too.")] = False,
    for_prefix: Annotated[bool, typer.Option("--for-prefix", help="Allow the prefix that it proposes too.")] = False,
) -> None:
    """Decide on the call that a Turn waits to make. Allowing it needs the request's id, or a terminal to ask at."""
    flags = {Decision.DENIED: deny, Decision.ABORT: abort, Decision.FOR_SESSION: for_session}
    chosen = (one for one, is_set in (flags | {Decision.FOR_PREFIX: for_prefix}).items() if is_set)
    decision = next(chosen, None)
    if any(chosen):
        raise ForgeError(Code.VALIDATION, "That is more than one decision.", hint="Give one of the options.")
    now = await given.find(session, lambda one: one.state == "waiting_approval")
    session_id, pending = now.session.session_id, await _pending(given.client, now, "approval", request)
    asked = ApprovalRequest.model_validate(pending.request)
    if request is None and decision is None and is_interactive():
        decision = await _from_person(keyboard.decide(asked))
    else:
        show_request(asked)
        decision = decision or Decision.APPROVED
        if request is None and decision.grants:
            hint = f"If this is what you mean to allow: forge session approve {session_id} {pending.request_id}"
            raise ForgeError(Code.VALIDATION, "Approving needs the request's id.", hint=hint)
    receipt = await given.client.resolve_approval(
        session_id, pending.request_id, decision, given.command_id, expected_seq=given.expected_seq
    )
    if decision is Decision.ABORT:
        await _until_stopped(given.client, session_id)
    given.report(receipt, "Approved." if decision.grants else "Refused.", goes_on=decision is not Decision.ABORT)


@verb(*CHANGING)
async def answer(
    given: Given,
    session: Named = None,
    request: Request = None,
    typed: Annotated[
        list[str] | None,
        typer.Option("--answer", "-a", metavar="ID=TEXT", help="For each question. With only one, TEXT is enough."),
    ] = None,
) -> None:
    """Answer the questions that a Turn waits on. At a terminal it asks them, and hides a secret answer."""
    now = await given.find(session, lambda one: one.state == "waiting_input")
    session_id, pending = now.session.session_id, await _pending(given.client, now, "input", request)
    if not (typed or is_interactive()):
        view.show_pending(session_id, pending, err=True)
        raise ForgeError(Code.VALIDATION, "No answer was given.", hint="Add --answer ID=TEXT for each question.")
    answers = _answers(pending, typed) if typed else await _from_person(keyboard.answers_to(pending.request))
    receipt = await given.client.provide_input(
        session_id, pending.request_id, answers, given.command_id, expected_seq=given.expected_seq
    )
    given.report(receipt, "Answered.", goes_on=True)


@verb(*CHANGING)
async def close(
    given: Given,
    session: Named = None,
    reason: Reason = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel a Turn even if the policy is to wait.")] = False,
) -> None:
    """Refuse further Turns. The one under way is cancelled or left to finish, as the policy's on_close says."""
    session_id = (await given.find(session)).session.session_id
    receipt = await given.client.close_session(
        session_id, given.command_id, reason=reason, cancel=cancel, expected_seq=given.expected_seq
    )
    is_open = await _until_stopped(given.client, session_id)
    given.report(receipt, f"Session {session_id} {'closes when its Turn ends' if is_open else 'is closed'}.")


@verb(*CHANGING)
async def undo(
    given: Given,
    session: Named = None,
    turn: TurnId = None,
    call: Annotated[str | None, typer.Option(metavar="ID", help="Only this tool call.")] = None,
) -> int:
    """Take back what the last Turn did to the files. The present is saved first."""
    session_id = (await given.find(session)).session.session_id
    if turn is not None:
        turn = await _turn_id(given.client, session_id, turn)
    if call is not None:
        call, _ = await named_in_log(given.client, session_id, call, lambda one: [one.payload.get("call_id")], "calls")
    receipt = await given.client.undo(
        session_id, given.command_id, turn_id=turn, call_id=call, expected_seq=given.expected_seq
    )
    assert receipt.result
    if given.json:
        emit(receipt.to_json())
    else:
        view.show_undone(receipt.result)
    return NO * bool(receipt.result["blocked"])


@verb(*CHANGING)
async def policy(given: Given, session: Named = None, settings: Settings = None) -> None:
    """Show a Session's policy, or change it with --set."""
    change, facts = policy_of(settings), {}
    now = await given.find(session)
    session_id = now.session.session_id
    if change:
        receipt = await given.client.update_session_policy(
            session_id, change, given.command_id, expected_seq=given.expected_seq
        )
        facts, now = receipt.to_json(), await given.client.get_snapshot(session_id)
    if given.json:
        emit({"session_id": session_id, **facts, "policy": now.session.policy.to_json()})
    else:
        view.show_policy(now.session.policy)


@verb()
async def artifact(
    given: Given,
    session: Annotated[str, typer.Argument(metavar="SESSION", help="Its id, or `latest`.")],
    hash: Annotated[str, typer.Argument(metavar="HASH", help="From an event's `artifacts`.")],
) -> None:
    """Print what was too large for an event. Into a file or a pipe, its exact bytes."""
    session_id = (await given.find(session, _is_in_use)).session.session_id
    hash, _ = await named_in_log(
        given.client,
        session_id,
        hash,
        lambda event: [one["hash"] for one in event.payload.get("artifacts", {}).values()],
        "artifacts",
    )
    data = await given.client.read_artifact(session_id, hash)
    if given.json:
        emit({"hash": hash, "size": len(data), "text": data.decode()})
    elif sys.stdout.isatty():
        for line in data.decode().removesuffix("\n").split("\n"):
            say(line)
    else:
        sys.stdout.buffer.write(data)


@verb("command_id")
async def create(
    given: Given,
    session: Annotated[str | None, typer.Option("--id", metavar="ID", help="What to call it.")] = None,
    provider: Provider = None,
    instructions: Instructions = None,
    prompts: Annotated[list[str] | None, typer.Option("--prompt", metavar="TARGET", help="Pin only these.")] = None,
    skills: Annotated[list[str] | None, typer.Option("--skill", metavar="TARGET", help="Pin only these.")] = None,
    settings: Settings = None,
) -> None:
    """Make a Session that has no Turn yet."""
    if session == LATEST:
        raise ForgeError(Code.VALIDATION, f"'{LATEST}' stands for the newest Session.", hint="Choose another id.")
    setup = setup_of(settings, provider=provider, instructions=instructions, prompts=prompts, skills=skills)
    receipt = await given.client.create_session(session_id=session, command_id=given.command_id, **setup)
    given.report(receipt, f"Created Session {receipt.session_id}.")


@verb()
async def send(
    given: Given,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A command's envelope in JSON, or - for stdin.")],
) -> None:
    """Send a command of the protocol as it is. Returns once it is on the disk."""
    command = parse_command(read_json(read_text(file, MAX_COMMAND_BYTES), name_of(file)))
    # The protocol lets unknown keys by for the sake of newer clients. In a file of this version they are misspelt.
    for part in (command, payload_of(command)) if command.version.minor <= CURRENT.minor else ():
        for key in part.model_extra or ():
            raise mistake(name_of(file), f"unknown key {quoted(key)}.", suggest(key, type(part).model_fields))
    receipt = await given.client.execute(command)
    given.report(receipt, f"Session {receipt.session_id} has it, at event {receipt.seq}.")


def _is_in_use(now: Snapshot) -> bool:
    """A chat that was left before its first message is closed, and of no interest."""
    return now.state != "closed" or now.session.turns > 0


async def _turn_id(client: ForgeClient, session_id: str, start: str) -> str:
    return (await named_in_log(client, session_id, start, lambda event: [event.turn_id], "Turns"))[0]


async def _pending(client: ForgeClient, now: Snapshot, kind: str, start: str | None) -> Pending:
    """A request that is named may have been settled, by this very command if it is a repeat."""
    session_id, pending = now.session.session_id, now.turn and now.turn.pending
    if pending and pending.kind == kind and start in (None, pending.request_id):
        return pending
    if start:
        whole, event = await named_in_log(
            client, session_id, start, lambda one: [one.event_id] if one.kind == REQUESTS[kind] else [], "requests"
        )
        if event:
            return Pending.model_validate({"request_id": whole, "kind": kind, "request": event.payload["request"]})
    wanted = ("approval" if kind == "approval" else "answer") + ("" if start is None else f" for '{start}'")
    hint = f"It may have been settled already. See `forge session show {session_id}`."
    raise ForgeError(Code.CONFLICT, f"Session {session_id} waits for no {wanted}.", hint=hint)


def _answers(pending: Pending, typed: list[str]) -> dict[str, list[str]]:
    names = [question["id"] for question in pending.request["questions"]]
    answers: dict[str, list[str]] = {}
    for text in typed:
        name = next((name for name in names if text.startswith(f"{name}=")), None)
        if name is None and len(names) > 1:
            hint = f"Write each as ID=TEXT. The ids are {', '.join(names)}."
            raise ForgeError(Code.VALIDATION, "An answer does not say which question it is for.", hint=hint)
        answers.setdefault(name or names[0], []).append(text.removeprefix(f"{name}=") if name else text)
    return answers


async def _from_person[Reply](asking: Coroutine[Any, Any, Reply]) -> Reply:
    with suppress(EOFError):
        return await asking
    raise ForgeError(Code.CANCELLED, "Nothing was sent.", hint="The Turn still waits.")


async def _until_stopped(client: ForgeClient, session_id: str) -> bool:
    """Waits for a Turn that is being cancelled. True if there is one that is not."""
    now = await client.get_snapshot(session_id)
    if now.open_turn and now.open_turn.status is TurnStatus.CANCELLING:
        async for event in client.turn_events(session_id, now.seq + 1):
            if event.kind == "turn.cancellation_pending":
                say("Something that the Turn started has not stopped yet.", err=True)
        return False
    return now.open_turn is not None
