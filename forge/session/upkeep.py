"""Every Session of a store at once, in all of its worktrees: for a rollback, and for `forge verify`."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from forge.protocol.errors import ForgeError
from forge.protocol.session_commands import MAX_LABEL, CloseSession
from forge.protocol.session_state import Session, SessionStatus
from forge.session.folder import SessionFolder, session_ids
from forge.workspace.layout import Workspace
lazy from forge.session.client import command
lazy from forge.session.local import LocalForgeClient
lazy from forge.workers.background import run_blocking


def using(workspace: Workspace, target: str, versions: Collection[str]) -> list[str]:
    """The open Sessions that pin one of these versions."""
    return sorted(
        session.session_id
        for session in _open_sessions(workspace.store_path)
        if any(pin.target == target and pin.content_hash in versions for pin in session.pins)
    )


def withdraw(workspace: Workspace, named: Collection[str], reason: str, cause: str) -> None:
    """Cancels and closes them. One that cannot be reached stops by itself, before its next model call or tool call."""
    cause = cause[:MAX_LABEL]  # the ledger takes longer ids

    async def close(session: Session) -> None:
        fields = {"reason": reason, "cancel": True}
        closing = command(CloseSession, fields, session.session_id, correlation_id=cause, causation_id=cause)
        # A checkout may have been moved since, or a worktree removed.
        for root in (workspace.root, session.workspace):
            with suppress(ForgeError, OSError, TimeoutError):
                async with LocalForgeClient(root) as client, asyncio.timeout(10):
                    await client.execute(closing)
                    await client.stop_turn(session.session_id)
                return

    async def close_all() -> None:
        await asyncio.gather(*(close(one) for one in _open_sessions(workspace.store_path) if one.session_id in named))

    if named:
        run_blocking(close_all())


def verify(store: Path) -> tuple[int, list[str]]:
    """How many Sessions there are, and what is wrong with them."""
    folders, problems = list(_folders(store)), []
    for folder in folders:
        try:
            folder.verify()
        except ForgeError as error:
            problems.append(error.message)
    return len(folders), problems


def _open_sessions(store: Path) -> Iterator[Session]:
    for folder in _folders(store):
        # A damaged Session takes no Turn.
        with suppress(ForgeError):
            if (session := folder.snapshot(folder.replay()).session).status is not SessionStatus.CLOSED:
                yield session


def _folders(store: Path) -> Iterator[SessionFolder]:
    for lane in sorted(store.glob("sessions*")):
        # A snapshot alone shows that a log has been emptied or removed.
        names = {*session_ids(lane), *(snapshot.parent.name for snapshot in lane.glob("*/snapshot"))}
        yield from (SessionFolder(lane, name) for name in sorted(names))
