"""`forge.Workspace`: every operation on a folder's revisions."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Self

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, covers
from forge.store.repository import Store
from forge.workspace import sources
from forge.workspace.revisions import comparison, upkeep
from forge.workspace.revisions.apply import Application
from forge.workspace.revisions.journal import HELD, LATEST, RELEASED, Journal, revision_of, root_of
from forge.workspace.revisions.objects import Listings, Objects
from forge.workspace.revisions.recorder import Recorder
from forge.workspace.revisions.restoring import Restorer
from forge.workspace.revisions.results import (
    Change,
    Checkpoint,
    Collected,
    History,
    Progress,
    Restored,
    Revision,
    short,
)
from forge.workspace.revisions.selection import Paths, Selection, relative_paths, require_paths
from forge.workspace.revisions.site import RevisionSettings, Site, find_root
from forge.workspace.revisions.watch import Watcher
from forge.workspace.settings import validate

MAX_MESSAGE = 4096


class Workspace:
    """Safe to share between threads, and beside other processes. Keep one alive: it remembers its last scan.

    With `watch`, a checkpoint looks only at what inotify reports. Close it afterwards, or use it in a `with`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        *,
        watch: bool = False,
        progress: Progress = lambda doing, size: None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._site = Site.of(Path(root))
        self._progress = progress
        self._clock = clock
        self._listings = Listings()
        self._recorder = Recorder(self._site, progress, Watcher.start(self.root) if watch else None)

    @classmethod
    def around(cls, start: Path, progress: Progress = lambda doing, size: None) -> Self:
        """The workspace that `start` lies in."""
        return cls(find_root(start), progress=progress)

    @property
    def root(self) -> Path:
        return self._site.root

    @property
    def is_watched(self) -> bool:
        return self._recorder.watcher is not None

    def checkpoint(self, message: str = "", *, session_id: str | None = None, thorough: bool = False) -> Checkpoint:
        """Saves the present. If nothing has changed and there is no message, the latest revision serves.

        `gc` keeps the revision until `release(session_id)`. `thorough` reads every file, whatever its status says.
        """
        if len(message) > MAX_MESSAGE:
            raise ForgeError(Code.VALIDATION, f"The message is over {MAX_MESSAGE:,} characters.", hint="Shorten it.")
        self._site.settings()
        with self._opened(create=True) as work:
            finished = work.finish_interrupted()
            journal, before = work.journal, work.journal.current
            creation, seen = self._recorder.save(
                work.objects, journal, message, session_id, trust_watcher=True, thorough=thorough, always=bool(message)
            )
            if session_id and journal.last and (journal.last.session_id != session_id or journal.last.kind == RELEASED):
                journal.record(HELD, session_id)
            # The revision is safe by now, and the next checkpoint tries this again.
            with suppress(ForgeError, OSError):
                upkeep.merge_packs(work.objects)
        return Checkpoint(
            **vars(revision_of(creation)),
            created=journal.current != before,
            left_out={os.fsdecode(path): str(entry.omission) for path, entry in sorted(seen.all_left_out())},
            finished=finished,
            degraded=journal.degraded,
        )

    def restore(
        self, revision: str | Revision = LATEST, paths: Paths = (), *, session_id: str | None = None
    ) -> Restored:
        """Saves the present, then makes the files, or only `paths`, those of `revision`. Check `complete`."""
        chosen = relative_paths(self.root, paths)
        with self._opened() as work:
            work.finish_interrupted()
            target = work.journal.resolve(str(revision))
            message = f"Before restoring {short(target.payload['created'])}"
            previous, _ = self._recorder.save(work.objects, work.journal, message, session_id)
            return work.restore(previous, target, chosen, session_id)

    def undo(self, *, session_id: str | None = None) -> Restored:
        """Goes back to the last state that differs from the present. Each further undo goes further back."""
        with self._opened() as work:
            work.finish_interrupted()
            journal = work.journal
            journal.resolve(LATEST)
            previous, _ = self._recorder.save(work.objects, journal, "Before an undo", session_id)
            for seq, revision in journal.steps_back():
                if (target := journal.creation(revision)).payload["manifest"] != previous.payload["manifest"]:
                    if not journal.is_kept(revision):
                        problem = f"The state before this one, {short(revision)}, was dropped by `forge gc`."
                        raise ForgeError(Code.CONFLICT, problem, hint="Restore another from `forge history`.")
                    return work.restore(previous, target, (), session_id, seq)
        raise ForgeError(Code.CONFLICT, "There is nothing earlier to go back to.", hint="See `forge history`.")

    def history(self, limit: int | None = None) -> History:
        if limit and limit < 0:
            raise ForgeError(Code.VALIDATION, f"The limit is {limit}.", hint="Give 0 or more, or none for all.")
        if not self._site.store.exists():
            return History([], None, None)
        with self._opened() as work:
            journal = work.journal
            kept = (event for event in journal.creations() if journal.is_kept(event.payload["created"]))
            return History(list(map(revision_of, islice(kept, limit))), journal.current, journal.degraded)

    def find(self, name: str) -> Revision | None:
        """None if no revision ever had this name."""
        if not self._site.store.exists():
            return None
        with self._opened() as work:
            return revision_of(work.journal.resolve(name)) if work.journal.named(name) else None

    def diff(
        self,
        old: str | Revision = LATEST,
        new: str | Revision | None = None,
        paths: Paths = (),
        *,
        patches: bool = False,
    ) -> list[Change]:
        """Without `new`, compares with the present. Makes no revision."""
        chosen = relative_paths(self.root, paths)
        with self._opened() as work:
            objects, journal = work.objects, work.journal
            before = root_of(journal.resolve(str(old)))
            after = self._recorder.peek(objects, journal).entry if new is None else root_of(journal.resolve(str(new)))
            require_paths(objects, chosen, (before, after), "side")
            found = sorted(comparison.changed(objects, before, after, Selection(chosen)), key=lambda change: change[0])
            return [comparison.describe(objects, *change, patches) for change in found]

    def files(self, revision: str | Revision, patterns: Sequence[str]) -> Files:
        """What a target's `patterns` name in a revision, read by the same rules as its working files."""
        with self._opened() as work, tempfile.TemporaryDirectory() as scratch:
            root = root_of(work.journal.resolve(str(revision)))
            paths, sizes = [], []
            for path, _, entry in comparison.changed(work.objects, None, root, Selection(())):
                name = os.fsdecode(path)
                if (
                    entry
                    and not entry.is_folder
                    and (covers(patterns, name) or any(one.startswith(f"{name}/") for one in patterns))
                ):
                    if entry.omission:
                        problem = f"Revision {short(str(revision))} does not hold {name}: it {entry.omission}."
                        raise ForgeError(Code.VALIDATION, problem, hint="Name another revision, or narrower paths.")
                    paths.append(name)
                    sizes.append(entry.size)
            if len(sizes) > sources.MAX_FILES or sum(sizes) > sources.MAX_BYTES:
                raise ForgeError(
                    Code.VALIDATION, f"{', '.join(patterns)}: too much for a target.", hint="Name narrower paths."
                )
            if paths:
                Application(work.objects, Restored("", ""), "copy", paths, self._progress).run(
                    Path(scratch), None, root
                )
            return sources.read_folder(Path(scratch), patterns)

    def release(self, session_id: str) -> None:
        """Lets `gc` drop the revisions that a Session made or used."""
        if self._site.store.exists():
            with self._opened() as work:
                work.finish_interrupted()
                work.journal.record(RELEASED, session_id)

    def gc(self, *, keep_last: int | None = None, keep_days: float | None = None, dry_run: bool = False) -> Collected:
        """Drops the revisions that are past both limits and that nothing needs, then packs the whole store."""
        given = {key: value for key, value in (("keep_last", keep_last), ("keep_days", keep_days)) if value is not None}
        rule = validate(RevisionSettings, self._site.settings().model_dump() | given, "gc")
        if not self._site.store.exists():
            return Collected([], 0, 0, 0)
        with self._opened() as work, work.objects.store.lock():
            if not dry_run:
                work.finish_interrupted()
            self._progress("Packing", 0)
            return upkeep.collect(work.objects, work.journal, rule.keep_last, rule.keep_days, self._clock(), dry_run)

    def verify(self) -> list[str]:
        """Checks the log's chain and every byte of every revision. Returns what is wrong."""
        if not self._site.store.exists():
            return []
        found: list[str] = []
        try:
            with self._opened(cold=True) as work:
                found += comparison.audit(work.objects, work.journal)
        except ForgeError as error:
            if error.code is not Code.STORAGE_ERROR:
                raise
            found.append(error.message)
        return found

    def events(self) -> list[dict[str, Any]]:
        """The verified log, oldest first."""
        if not self._site.store.exists():
            return []
        with self._opened() as work:
            return list(map(json.loads, work.journal.log.lines()))

    def close(self) -> None:
        watcher, self._recorder.watcher = self._recorder.watcher, None
        if watcher:
            watcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    @contextmanager
    def _opened(self, *, create: bool = False, cold: bool = False) -> Iterator[Restorer]:
        """With `cold`, all that is read comes from the disk."""
        if not create and not self._site.store.exists():
            raise ForgeError(Code.VALIDATION, f"{self.root} has no revisions yet.", hint="Run `forge checkpoint`.")
        try:
            with ExitStack() as stack:
                # Opened anew each time, because libgit2 never lets go of a pack that has been merged away.
                store = Store.create(self._site.store)
                if not stack.enter_context(store.lock("revisions", wait=False)):
                    self._progress("Waiting for another command", 0)
                    stack.enter_context(store.lock("revisions"))
                objects = Objects(store, Listings() if cold else self._listings)
                stack.callback(objects.pack.close)
                journal = Journal(store, self._site.lane, self._clock)
                yield Restorer(self._site, objects, journal, self._recorder, self._progress)
        except OSError as error:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"Could not work on the revisions of {self.root}: {error}",
                hint="Check the permissions, and that the disk has room. `forge gc` may free some.",
            ) from None
