"""The revisions of one worktree: a chained log that says what happened, and a ref that keeps each one's objects.

A revision's pack is written first, then its ref, then its event. Only the event makes it count.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event, new_id, timestamp
from forge.store.disk import make_folders, replace_file
from forge.store.logfile import LogFile
from forge.store.pack import COMMIT, TREE
from forge.store.repository import Store
from forge.workspace.revisions.manifest import Entry
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.results import Degraded, Revision, short

CREATED = "workspace.revision_created"
HELD = "workspace.revision_held"
RELEASED = "workspace.revisions_released"
DROPPED = "workspace.revisions_dropped"
STARTED = "workspace.restore_started"
RESTORED = "workspace.restored"
FAILED = "workspace.restore_failed"

LATEST = "latest"


class Journal:
    """Every event repeats `current` and `degraded`, so the last line alone gives the state."""

    def __init__(self, store: Store, lane: str, clock: Callable[[], datetime]) -> None:
        self._store = store
        self._clock = clock
        self.refs = f"refs/forge/revisions/{lane}"
        self.folder: Path = store.path / "revisions" / lane
        self.log = LogFile(self.folder / "log.jsonl")
        self.mark = self.folder / "reached"
        self.last = next(self.log.newest_first(), None)

    @property
    def current(self) -> str | None:
        return self.last.payload["current"] if self.last else None

    @property
    def degraded(self) -> Degraded | None:
        found = self.last and self.last.payload["degraded"]
        return Degraded(found["revision"], found["previous"], found["reason"]) if found else None

    def record(self, kind: str, session_id: str | None = None, **payload: Any) -> Event:
        state = {"current": self.current, "degraded": self.last and self.last.payload["degraded"]}
        make_folders(self.folder)
        self.last = self.log.append(
            Event(
                event_id=new_id(),
                seq=0,
                occurred_at=timestamp(self._clock()),
                kind=kind,
                session_id=session_id,
                payload=state | payload,
            )
        )
        # A chain cannot show that its own end is gone. This may lag after a crash, but is never ahead of the log.
        if self.last.seq > self.reached:
            with suppress(OSError), open(os.open(self.mark, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as mark:
                mark.write(b"%d\n" % self.last.seq)
        return self.last

    @property
    def reached(self) -> int:
        """The most events that the log is known to have had."""
        try:
            return int(self.mark.read_bytes())
        except FileNotFoundError, ValueError:
            return 0

    def create(self, objects: Objects, root: Entry, message: str, session_id: str | None, **payload: Any) -> Event:
        """The commit has no parent, so that any revision can be dropped without renaming the later ones."""
        tree = objects.pack.add(TREE, b"40000 files\0%s40000 manifest\0%s" % (root.oid, root.manifests))
        who = f"Forge <forge@localhost> {int(self._clock().timestamp())} +0000"
        text = f"tree {tree.hex()}\nauthor {who}\ncommitter {who}\n\n{message or 'Checkpoint'}\n\n"
        text += f"Manifest: {root.hash.hex()}\nNonce: {new_id()}\n"
        revision = objects.pack.add(COMMIT, text.replace("\0", "\\0").encode(errors="backslashreplace")).hex()
        objects.pack.publish()
        make_folders(self._store.path / self.refs)
        # libgit2 would first open every pack to look for the commit.
        replace_file(self._store.path / self.refs / revision, f"{revision}\n".encode())
        named = {"manifest": root.hash.hex(), "files_tree": root.oid.hex(), "manifest_tree": root.manifests.hex()}
        return self.record(
            CREATED,
            session_id,
            current=revision,
            created=revision,
            message=message,
            files=root.size,
            **named,
            **payload,
        )

    def is_kept(self, revision: str) -> bool:
        ref = f"{self.refs}/{revision}"
        # `git gc` moves refs out of their files.
        return (self._store.path / ref).exists() or ref in self._store.git.references

    def creations(self, prefix: str = "") -> Iterator[Event]:
        """Newest first, dropped ones included."""
        return self.log.newest_first(b'"created":"%s' % prefix.encode())

    def creation(self, revision: str) -> Event:
        if self.last and self.last.payload.get("created") == revision:
            return self.last
        for event in self.creations(revision):
            return event
        raise ForgeError(Code.STORAGE_ERROR, f"{self.log.path} names {revision} but does not say how it was made.")

    def named(self, name: str) -> list[Event]:
        if name == LATEST and self.current:
            name = self.current
        return list(self.creations(name.lower())) if re.fullmatch("[0-9a-fA-F]{4,40}", name) else []

    def resolve(self, name: str) -> Event:
        found = self.named(name)
        kept = [event for event in found if self.is_kept(event.payload["created"])]
        if len(kept) == 1:
            return kept[0]
        if kept:
            problem = f"{len(kept)} revisions have ids that start with '{name}'."
        elif found:
            problem = f"Revision {short(found[0].payload['created'])} was dropped by `forge gc`."
        else:
            problem = f"There is no revision '{name}'."
        raise ForgeError(Code.VALIDATION, problem, hint="Give four or more digits of an id from `forge history`.")

    def interrupted(self) -> Event | None:
        """The start of a restore that has no end. It may have got as far as saving its result."""
        if self.last and (self.last.kind == STARTED or self.last.payload.get("after_restore")):
            return next(event for event in self.log.newest_first() if event.kind == STARTED)
        return None

    def uncovered(self) -> list[str]:
        """Paths that were ignored until a restore took the rule away. Each restore hands the list to the next."""
        last = next(self.log.newest_first(b'"uncovered":['), None)
        return list(last.payload["uncovered"]) if last else []

    def steps_back(self) -> Iterator[tuple[int, str]]:
        """The states that undo passes through, each with the event that first led to it.

        After an undo the walk goes on from before the state that it returned to, so undos do not undo each other.
        """
        before = None
        for event in self.log.newest_first():
            is_step = event.kind == RESTORED or (event.kind == CREATED and not event.payload.get("after_restore"))
            if is_step and (before is None or event.seq < before):
                before = event.payload.get("undone_to") or event.seq
                yield before, event.payload["current"]


def root_of(creation: Event) -> Entry:
    hashes = (bytes.fromhex(creation.payload[key]) for key in ("manifest", "files_tree", "manifest_tree"))
    return Entry(stat.S_IFDIR, creation.payload["files"], *hashes)


def revision_of(creation: Event) -> Revision:
    said = creation.payload
    return Revision(
        said["created"], said["manifest"], creation.occurred_at, said["message"], said["files"], creation.session_id
    )
