"""What `forge run`, `chat` and `session` share: their options, their client, and what a short id stands for."""

import json
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Annotated, Any

import typer

from forge.cli.shell import not_empty
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_state import Snapshot
from forge.session.client import ForgeClient
lazy from forge.session.detached import DetachedForgeClient
lazy from forge.session.local import LocalForgeClient
lazy from forge.session.remote import RemoteForgeClient

LATEST = "latest"

Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL", envvar="FORGE_SERVER", callback=not_empty, help="The address that `forge serve` printed."
    ),
]
Continued = Annotated[str | None, typer.Option("--session", metavar="ID", help="Go on with this Session, or `latest`.")]
ExpectedSeq = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Refuse unless this is the Session's last event.")
]
Provider = Annotated[str | None, typer.Option(metavar="NAME", callback=not_empty, help="A new Session's provider.")]
Instructions = Annotated[str | None, typer.Option(metavar="TEXT", help="Follows a new Session's prompts.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A key of the policy, as in max_steps=20 or tools=Read,Grep."),
]


async def connect(server: str | None, *, starts_work: bool = False, in_process: bool = False) -> ForgeClient:
    """Unless `in_process`, nothing that happens to this process stops a Turn."""
    if server:
        return RemoteForgeClient(server)
    if in_process:
        return LocalForgeClient()
    client = DetachedForgeClient()
    if starts_work:
        await client.start_host()
    return client


async def find_session(
    client: ForgeClient,
    named: str | None,
    fits: Callable[[Snapshot], object] = lambda one: one.state != "closed",
    *,
    command_id: str | None = None,
) -> Snapshot:
    """With no name, the newest that fits. Failing that the newest, so that the refusal says what state it is in."""
    if named is None or named == LATEST:
        if command_id:
            message = "With --command-id the Session must be named, since a repeat might find another to be the latest."
            raise ForgeError(Code.VALIDATION, message, hint="See `forge session list`.")
        if not (sessions := await client.list_sessions()):
            raise ForgeError(Code.VALIDATION, "There are no Sessions yet.", hint="Start one with `forge chat`.")
        return next(filter(fits, sessions), sessions[0])
    try:
        return await client.get_snapshot(named)
    except ForgeError as error:
        if error.code is not Code.VALIDATION:
            raise
    by_id = {one.session.session_id: one for one in await client.list_sessions()}
    if found := by_id.get(completed(named, by_id, "Sessions")):
        return found
    raise ForgeError(Code.VALIDATION, f"There is no Session '{named}'.", hint="See `forge session list`.")


async def open_session(
    client: ForgeClient, named: str | None, setup: dict[str, Any], command_id: str | None = None
) -> str:
    if named is None:
        return (await client.create_session(command_id=command_id and f"{command_id}/session", **setup)).session_id
    if setup:
        message = "--provider, --instructions and --set are for a new Session, so they do not go with --session."
        raise ForgeError(Code.VALIDATION, message, hint="`forge session policy` changes a Session's policy.")
    return (await find_session(client, named, command_id=command_id)).session.session_id


async def named_in_log(
    client: ForgeClient, session_id: str, start: str, ids: Callable[[Event], Iterable[str | None]], plural: str
) -> tuple[str, Event | None]:
    """The whole id, and the first event that has it. One that no event has is left for the Session to refuse."""
    found: dict[str, Event] = {}
    async with aclosing(client.subscribe(session_id, follow=False)) as events:
        async for event in events:
            for one in ids(event):
                if one == start:
                    return one, event
                if one and one.startswith(start):
                    found.setdefault(one, event)
    whole = completed(start, found, plural)
    return whole, found.get(whole)


def completed(start: str, ids: Iterable[str], plural: str) -> str:
    # An empty id comes from a variable that is not set, and must not stand for whatever there is.
    found = [one for one in ids if start and one.startswith(start)]
    if len(found) > 1:
        message = f"{len(found)} {plural} have ids that start with '{start}'."
        raise ForgeError(Code.VALIDATION, message, hint="Give more of the id.")
    return found[0] if found else start


def setup_of(settings: list[str] | None, **given: object) -> dict[str, Any]:
    """The arguments of `create_session` that were given."""
    return {name: value for name, value in (given | {"policy": policy_of(settings)}).items() if value}


def policy_of(settings: list[str] | None) -> dict[str, Any]:
    policy = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise ForgeError(Code.VALIDATION, f"--set {setting} has no value.", hint="Write it as in max_steps=20.")
        try:
            policy[key] = json.loads(text)
        except ValueError, RecursionError:
            policy[key] = text.replace(",", " ").split() if key == "tools" else text
    return policy
