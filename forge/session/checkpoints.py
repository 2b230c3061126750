"""A Turn's changes to the workspace: saving them as they happen, and taking them back."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_commands import UndoChanges
from forge.session.folder import SessionFolder
from forge.session.home import Home
from forge.session.journal import Journal
from forge.session.waiting import to_the_end

_LISTED = 100


async def save(home: Home, journal: Journal, reason: str, *, by_agent: bool, call_id: str | None) -> None:
    """Records a revision at each end of a Turn, and between them only if something has changed."""
    now = journal.now
    assert now.turn
    previous = now.turn.revision

    def take() -> tuple[str, list[str]]:
        history = home.history()
        revision = history.checkpoint(session_id=now.session.session_id).revision
        is_new = previous and previous != revision
        return revision, [change.path for change in history.diff(previous or "", revision)] if is_new else []

    async def record() -> None:
        revision, paths = await asyncio.to_thread(take)
        if paths or reason in ("turn_start", "turn_end") or previous is None:
            facts = {"revision": revision, "previous": previous, "reason": reason, "by_agent": by_agent}
            journal.record("workspace.revision_created", facts | {"call_id": call_id} | _listed(paths))

    # A cancellation must not lose the record of whose changes these were.
    await to_the_end(asyncio.create_task(record()))


def undo(home: Home, folder: SessionFolder, asked: UndoChanges) -> dict[str, Any]:
    """Changes only the paths that the agent changed. Returns the payload of `workspace.restored`."""
    if not (changes := _changes(folder, asked)):
        named = asked.call_id or asked.turn_id
        message = f"'{named}' names no change that is left to undo." if named else "There is nothing left to undo."
        raise ForgeError(Code.CONFLICT, message, hint="`forge history` lists every revision.")
    history, sources = home.history(), dict[str, str]()
    for change in changes:  # newest first, so a path's earliest state wins
        before = change.payload["previous"]
        sources |= {one.path: before for one in history.diff(before, change.payload["revision"])}
    wanted = defaultdict[str, set[str]](set)
    for path, revision in sources.items():
        wanted[revision].add(path)
    previous, paths, blocked = None, [], dict[str, str]()
    for revision in dict.fromkeys(change.payload["previous"] for change in changes):
        differing = {one.path for one in history.diff(revision)} if wanted[revision] else set()
        # Restoring a folder restores all that is in it, which may hold someone else's work by now.
        shared = {above for path in differing - wanted[revision] for above in _folders_above(path)}
        if chosen := sorted((differing & wanted[revision]) - shared):
            done = history.restore(revision, [path.rstrip("/") for path in chosen], session_id=folder.session_id)
            previous = previous or done.previous
            paths += [path for path in chosen if path.rstrip("/") not in done.blocked | done.kept]
            blocked |= done.blocked
    undone = {"undone_turn": changes[0].turn_id, "undone_call": asked.call_id}
    return undone | {"previous": previous, "blocked": blocked} | _listed(sorted(paths))


def _changes(folder: SessionFolder, asked: UndoChanges) -> list[Event]:
    """Those of one Turn, newest first."""
    undone: set[str | None] = set()
    found: list[Event] = []
    for event in folder.log.newest_first(b'"kind":"workspace.'):
        payload = event.payload
        if event.kind == "workspace.restored" and not payload["blocked"]:
            undone.add(payload["undone_call"] or payload["undone_turn"])
        elif event.kind == "workspace.revision_created":
            if found and event.turn_id != found[0].turn_id:
                break
            call = payload.get("call_id")
            is_named = asked.turn_id in (None, event.turn_id) and asked.call_id in (None, call)
            if is_named and payload["by_agent"] and payload["changed"] and not undone & {event.turn_id, call}:
                found.append(event)
    return found


def _folders_above(path: str) -> Iterator[str]:
    return (path[: index + 1] for index, character in enumerate(path[:-1]) if character == "/")


def _listed(paths: list[str]) -> dict[str, Any]:
    return {"changed": len(paths), "paths": paths[:_LISTED]}
