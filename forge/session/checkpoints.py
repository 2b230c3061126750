"""A Turn's changes to the workspace: saving them as they happen, and taking them back."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_commands import UndoChanges
from forge.session.folder import SessionFolder
from forge.session.home import Home
from forge.session.journal import Journal
from forge.session.waiting import in_thread, to_the_end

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
        revision, paths = await in_thread(take, home.saving)
        if paths or reason in ("turn_start", "turn_end") or previous is None:
            facts = {"revision": revision, "previous": previous, "reason": reason, "by_agent": by_agent}
            journal.record("workspace.revision_created", facts | {"call_id": call_id} | _listed(paths))

    # A cancellation must not lose the record of whose changes these were.
    await to_the_end(asyncio.create_task(record()))


def undo(home: Home, folder: SessionFolder, asked: UndoChanges) -> dict[str, Any]:
    """Changes only the paths that the agent changed. Returns the payload of `workspace.restored`."""
    made = _changes(folder)
    left = [
        event
        for event, undone_at in made
        if not undone_at
        and asked.turn_id in (None, event.turn_id)
        and asked.call_id in (None, event.payload["call_id"])
    ]
    if not (changes := [event for event in left if event.turn_id == left[0].turn_id]):
        named = asked.call_id or asked.turn_id
        message = f"'{named}' names no change that is left to undo." if named else "There is nothing left to undo."
        raise ForgeError(Code.CONFLICT, message, hint="`forge history` lists every revision.")
    history = home.history()

    @cache
    def between(old: str, new: str | None) -> set[str]:
        return {one.path for one in history.diff(old, new)}

    sources, by_others, overwritten, later = dict[str, str](), set[str](), set[str](), None
    for change in changes:  # newest first, so a path's earliest state wins
        before, after = change.payload["previous"], change.payload["revision"]
        # Undoing an earlier change took this one away too. Going back to just before this one would bring that back.
        gone = (one.payload for one, undone_at in made if one.seq < change.seq < undone_at)
        own = between(before, after).difference(*(between(one["previous"], one["revision"]) for one in gone))
        by_others |= between(after, later)
        overwritten |= own & by_others
        sources, later = sources | dict.fromkeys(own, before), before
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
    lost = sorted(overwritten.intersection(paths))[:_LISTED]
    return undone | {"previous": previous, "blocked": blocked, "overwritten": lost} | _listed(sorted(paths))


def _changes(folder: SessionFolder) -> list[tuple[Event, int]]:
    """The agent's, newest first, each with the seq of the undo that took it back, or 0."""
    undone: dict[str | None, int] = {}
    found = []
    for event in folder.log.newest_first(b'"kind":"workspace.'):
        payload = event.payload
        if event.kind == "workspace.restored" and not payload["blocked"]:
            undone[payload["undone_call"] or payload["undone_turn"]] = event.seq
        elif event.kind == "workspace.revision_created" and payload["by_agent"] and payload["changed"]:
            found.append((event, undone.get(payload["call_id"]) or undone.get(event.turn_id, 0)))
    return found


def _folders_above(path: str) -> Iterator[str]:
    return (path[: index + 1] for index, character in enumerate(path[:-1]) if character == "/")


def _listed(paths: list[str]) -> dict[str, Any]:
    return {"changed": len(paths), "paths": paths[:_LISTED]}
