"""`forge session`"""

import asyncio
import functools
import sys
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from json import loads
from typing import Annotated, Any

import typer

from forge.cli import session_view as view
from forge.cli.asking import show_request
from forge.cli.connection import (
    ExpectedSeq,
    Instructions,
    Provider,
    Server,
    Settings,
    connect,
    find_session,
    named_in_log,
    policy_of,
    read_text,
    setup_of,
)
from forge.cli.following import REQUESTS, Follower
from forge.cli.screen import Screen
from forge.cli.shell import NO, CommandId, Json, new_app
from forge.cli.terminal import emit, is_interactive, say, show_next
from forge.protocol.errors import Code, ForgeError
from forge.protocol.session_commands import Receipt
from forge.protocol.session_state import Pending, Snapshot, TurnStatus
from forge.protocol.tools import ApprovalRequest, Decision
from forge.session.client import ForgeClient
from forge.session.decisions import parse_command
lazy from forge.cli import keyboard

app = new_app("Watch and steer agents' Sessions. An id may be given by its start.")

Named = Annotated[str | None, typer.Argument(metavar="[SESSION]", help="[default: the latest that fits]")]
Request = Annotated[str | None, typer.Argument(metavar="[REQUEST]", help="As `forge session show` gives it.")]
TurnId = Annotated[str | None, typer.Option("--turn", metavar="ID", help="This Turn, rather than the last.")]


def verb[**Given](work: Callable[Given, Coroutine[Any, Any, int | None]]) -> Callable[Given, int | None]:
    @functools.wraps(work)
    def run(*arguments: Given.args, **named: Given.kwargs) -> int | None:
        with suppress(KeyboardInterrupt):
            return asyncio.run(work(*arguments, **named))
        raise ForgeError(Code.CANCELLED, "Interrupted.", hint="`forge session show` says where the Session stands.")

    return app.command(work.__name__.removesuffix("_"))(run)


@verb
async def list_(server: Server = None, json: Json = False) -> None:
    """List the Sessions, newest first."""
    async with await connect(server) as client:
        sessions = await client.list_sessions()
    if json:
        emit({"sessions": list(map(view.as_json, sessions))})
    else:
        view.show_sessions(sessions)


@verb
async def show(session: Named = None, server: Server = None, json: Json = False) -> None:
    """Show a Session's state, and what it waits for."""
    async with await connect(server) as client:
        now = await find_session(client, session, _is_in_use)
    if json:
        emit(view.as_json(now))
    else:
        view.show_session(now)


@verb
async def events(
    session: Named = None,
    after: Annotated[int, typer.Option("--after", "--after-seq", metavar="N", min=0, help="Begin past this seq.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the Session closes.")] = False,
    server: Server = None,
    json: Json = False,
) -> None:
    """Print a Session's events, one a line."""
    async with await connect(server) as client:
        now = await find_session(client, session, _is_in_use)
        async with aclosing(client.subscribe(now.session.session_id, after, follow=follow)) as stream:
            async for event in stream:
                if json:
                    emit(event.to_json())
                else:
                    view.show_event(event)
                if follow:
                    sys.stdout.flush()


@verb
async def attach(session: Named = None, server: Server = None, json: Json = False) -> int:
    """Show the last Turn from its start, and follow it to its end."""
    async with await connect(server) as client:
        now = await find_session(client, session, lambda one: one.turn)
        if now.turn is None:
            hint = f"Begin one: forge chat --session {now.session.session_id}"
            raise ForgeError(Code.CONFLICT, f"Session {now.session.session_id} has had no Turn.", hint=hint)
        with Follower(client, now.session.session_id, Screen(), is_attaching=True) as follower:
            await follower.follow(now.turn.turn_id, now.turn.started_seq)
            return await follower.report(json=json)


@verb
async def cancel(
    session: Named = None,
    turn: TurnId = None,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Cancel the Turn under way. Returns once all that it started has stopped."""
    async with await connect(server) as client:
        now = await find_session(client, session, lambda one: one.open_turn, command_id=command_id)
        session_id = now.session.session_id
        last = now.turn.turn_id if now.turn else None
        turn_id = last if turn is None else await _turn_id(client, session_id, turn)
        receipt = Receipt(session_id=session_id, seq=now.seq)
        if turn_id is not None:
            receipt = await client.cancel_turn(session_id, turn_id, command_id, expected_seq=expected_seq)
            await _until_stopped(client, session_id)
    is_stopped = now.open_turn and now.open_turn.turn_id == turn_id
    _report(receipt, json, f"Turn {turn_id} has stopped." if is_stopped else "There was nothing to cancel.")


@verb
async def approve(
    session: Named = None,
    request: Request = None,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse it. The Turn goes on.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Refuse it, and cancel the Turn.")] = False,
    for_session: Annotated[bool, typer.Option("--for-session", help="Allow this same call again too.")] = False,
    for_prefix: Annotated[bool, typer.Option("--for-prefix", help="Allow the prefix that it proposes too.")] = False,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Decide on the call that a Turn waits to make. Allowing it needs the request's id, or a terminal to ask at."""
    flags = {Decision.DENIED: deny, Decision.ABORT: abort, Decision.FOR_SESSION: for_session}
    chosen = (one for one, given in (flags | {Decision.FOR_PREFIX: for_prefix}).items() if given)
    decision = next(chosen, None)
    if any(chosen):
        raise ForgeError(Code.VALIDATION, "That is more than one decision.", hint="Give one of the options.")
    async with await connect(server) as client:
        now = await find_session(client, session, lambda one: one.state == "waiting_approval", command_id=command_id)
        session_id, pending = now.session.session_id, await _pending(client, now, "approval", request)
        asked = ApprovalRequest.model_validate(pending.request)
        if request is None and decision is None and is_interactive():
            decision = await _from_person(keyboard.decide(asked))
        else:
            show_request(asked)
            decision = decision or Decision.APPROVED
            if request is None and decision.grants:
                hint = f"If this is what you mean to allow: forge session approve {session_id} {pending.request_id}"
                raise ForgeError(Code.VALIDATION, "Approving needs the request's id.", hint=hint)
        receipt = await client.resolve_approval(
            session_id, pending.request_id, decision, command_id, expected_seq=expected_seq
        )
        if decision is Decision.ABORT:
            await _until_stopped(client, session_id)
    _report(receipt, json, "Approved." if decision.grants else "Refused.", goes_on=decision is not Decision.ABORT)


@verb
async def answer(
    session: Named = None,
    request: Request = None,
    given: Annotated[
        list[str] | None,
        typer.Option("--answer", "-a", metavar="ID=TEXT", help="For each question. With only one, TEXT is enough."),
    ] = None,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Answer the questions that a Turn waits on. At a terminal it asks them, and hides a secret answer."""
    async with await connect(server) as client:
        now = await find_session(client, session, lambda one: one.state == "waiting_input", command_id=command_id)
        session_id, pending = now.session.session_id, await _pending(client, now, "input", request)
        if not (given or is_interactive()):
            view.show_pending(session_id, pending, err=True)
            raise ForgeError(Code.VALIDATION, "No answer was given.", hint="Add --answer ID=TEXT for each question.")
        answers = _answers(pending, given) if given else await _from_person(keyboard.answers_to(pending.request))
        receipt = await client.provide_input(
            session_id, pending.request_id, answers, command_id, expected_seq=expected_seq
        )
    _report(receipt, json, "Answered.", goes_on=True)


@verb
async def close(
    session: Named = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the record.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel a Turn even if the policy is to wait.")] = False,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Refuse further Turns. The one under way is cancelled or left to finish, as the policy's on_close says."""
    async with await connect(server) as client:
        session_id = (await find_session(client, session, command_id=command_id)).session.session_id
        receipt = await client.close_session(
            session_id, command_id, reason=reason, cancel=cancel, expected_seq=expected_seq
        )
        is_open = await _until_stopped(client, session_id)
    _report(receipt, json, f"Session {session_id} {'closes when its Turn ends' if is_open else 'is closed'}.")


@verb
async def undo(
    session: Named = None,
    turn: TurnId = None,
    call: Annotated[str | None, typer.Option(metavar="ID", help="Only this tool call.")] = None,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> int:
    """Take back what the last Turn did to the files. The present is saved first."""
    async with await connect(server) as client:
        session_id = (await find_session(client, session, command_id=command_id)).session.session_id
        if turn is not None:
            turn = await _turn_id(client, session_id, turn)
        if call is not None:
            call, _ = await named_in_log(client, session_id, call, lambda one: [one.payload.get("call_id")], "calls")
        receipt = await client.undo(session_id, command_id, turn_id=turn, call_id=call, expected_seq=expected_seq)
    assert receipt.result
    if json:
        emit(receipt.to_json())
    else:
        view.show_undone(receipt.result)
    return NO * bool(receipt.result["blocked"])


@verb
async def policy(
    session: Named = None,
    settings: Settings = None,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Show a Session's policy, or change it with --set."""
    change, facts = policy_of(settings), {}
    async with await connect(server) as client:
        now = await find_session(client, session, command_id=command_id)
        session_id = now.session.session_id
        if change:
            receipt = await client.update_session_policy(session_id, change, command_id, expected_seq=expected_seq)
            facts, now = receipt.to_json(), await client.get_snapshot(session_id)
    if json:
        emit({"session_id": session_id, **facts, "policy": now.session.policy.to_json()})
    else:
        view.show_policy(now.session.policy)


@verb
async def artifact(
    session: Annotated[str, typer.Argument(metavar="SESSION", help="Its id, or `latest`.")],
    hash: Annotated[str, typer.Argument(metavar="HASH", help="From an event's `artifacts`.")],
    server: Server = None,
    json: Json = False,
) -> None:
    """Print what was too large for an event. Into a file or a pipe, its exact bytes."""
    async with await connect(server) as client:
        session_id = (await find_session(client, session, _is_in_use)).session.session_id
        hash, _ = await named_in_log(
            client,
            session_id,
            hash,
            lambda event: [one["hash"] for one in event.payload.get("artifacts", {}).values()],
            "artifacts",
        )
        data = await client.read_artifact(session_id, hash)
    if json:
        emit({"hash": hash, "size": len(data), "text": data.decode()})
    elif sys.stdout.isatty():
        for line in data.decode().removesuffix("\n").split("\n"):
            say(line)
    else:
        sys.stdout.buffer.write(data)


@verb
async def create(
    session: Annotated[str | None, typer.Option("--id", metavar="ID", help="What to call it.")] = None,
    provider: Provider = None,
    instructions: Instructions = None,
    prompts: Annotated[list[str] | None, typer.Option("--prompt", metavar="TARGET", help="Pin only these.")] = None,
    skills: Annotated[list[str] | None, typer.Option("--skill", metavar="TARGET", help="Pin only these.")] = None,
    settings: Settings = None,
    command_id: CommandId = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Make a Session that has no Turn yet."""
    setup = setup_of(settings, provider=provider, instructions=instructions, prompts=prompts, skills=skills)
    async with await connect(server) as client:
        receipt = await client.create_session(session_id=session, command_id=command_id, **setup)
    _report(receipt, json, f"Created Session {receipt.session_id}.")


@verb
async def send(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A command's envelope in JSON, or - for stdin.")],
    server: Server = None,
    json: Json = False,
) -> None:
    """Send a command of the protocol as it is. Returns once it is on the disk."""
    try:
        command = parse_command(loads(read_text(file)))
    except (ValueError, RecursionError) as error:
        raise ForgeError(Code.VALIDATION, f"{file}: {error}", hint="Correct the JSON at that place.") from None
    async with await connect(server) as client:
        receipt = await client.execute(command)
    _report(receipt, json, f"Session {receipt.session_id} has it, at event {receipt.seq}.")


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


def _answers(pending: Pending, given: list[str]) -> dict[str, list[str]]:
    names = [question["id"] for question in pending.request["questions"]]
    answers: dict[str, list[str]] = {}
    for text in given:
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


def _report(receipt: Receipt, json: bool, text: str, *, goes_on: bool = False) -> None:
    if json:
        emit(receipt.to_json())
    else:
        say(text)
        show_next(f"forge session attach {receipt.session_id}" if goes_on else None)
