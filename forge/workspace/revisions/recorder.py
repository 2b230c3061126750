"""Takes checkpoints, and remembers enough of each to make the next one quick."""

from typing import Any

from forge.protocol.errors import ForgeError
from forge.protocol.events import Event
from forge.workspace.revisions import memory
from forge.workspace.revisions.journal import Journal
from forge.workspace.revisions.memory import Memory
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.results import Progress
from forge.workspace.revisions.scan import Scan, Seen, Suspects
from forge.workspace.revisions.site import RevisionSettings, Site, Tracked
from forge.workspace.revisions.watch import Watcher

# A process that goes on has its last scan at hand, and writes it out only when others would have much to read again.
_UNWRITTEN_FILES = 500


class Recorder:
    def __init__(self, site: Site, progress: Progress, watcher: Watcher | None) -> None:
        self._site = site
        self._progress = progress
        self.watcher = watcher
        self._memory: Memory | None = None
        self._unwritten = 0
        self._has_written = False

    def save(
        self,
        objects: Objects,
        journal: Journal,
        message: str,
        session_id: str | None,
        *,
        trust_watcher: bool = False,
        thorough: bool = False,
        always: bool = False,
        only: Suspects | None = None,
        like: Event | None = None,
        **payload: Any,
    ) -> tuple[Event, Seen]:
        """The revision that holds the present: the current one or `like` if either does, and otherwise a new one.

        `only` says what has changed since the `save` just before, and leaves the watcher's news for the next.
        """
        limit = self._limit(journal)
        last = None if thorough else self._recall(journal, limit)
        watcher = self.watcher
        # Both the watcher's news and `only` are relative to this process's last scan.
        follows = last is not None and last is self._memory
        suspects = only if follows else None
        if watcher and suspects is None:
            suspects = watcher.drain(trusting=trust_watcher and follows)
        scan = Scan(self._site, objects, limit, self._progress, watcher.enter if watcher else _unwatched)
        tracked, seen = self._look(scan, last, suspects, watcher)
        current = journal.creation(journal.current) if journal.current else None
        same = (
            event
            for event in (like, current)
            if event
            and event.payload["manifest"] == seen.entry.hash.hex()
            and journal.is_kept(event.payload["created"])
        )
        creation = None if always else next(same, None)
        if creation is None:
            creation = journal.create(objects, seen.entry, message, session_id, **payload)
        elif thorough:
            objects.pack.publish()
        else:
            objects.pack.close()
        self._memory = Memory(creation.payload["created"], limit, tracked, seen)
        if watcher:
            watcher.settle()
        self._unwritten += scan.files_read
        if self._unwritten > (_UNWRITTEN_FILES if self._has_written else 0):
            memory.save(journal.folder / "scan", self._memory)
            self._unwritten, self._has_written = 0, True
        return creation, seen

    def peek(self, objects: Objects, journal: Journal) -> Seen:
        """Makes the present readable from the store, but no revision. `gc` removes what no checkpoint comes to use."""
        limit = self._limit(journal)
        _, seen = self._look(Scan(self._site, objects, limit, self._progress, _unwatched), self._recall(journal, limit))
        objects.pack.publish()
        return seen

    def _look(
        self, scan: Scan, last: Memory | None, suspects: Suspects | None = None, watcher: Watcher | None = None
    ) -> tuple[Tracked, Seen]:
        known, old = (last.tracked, last.seen) if last else (None, None)
        assumed = self._site.tracked(known)
        seen = scan.run(old, assumed.text, suspects)
        tracked = self._site.tracked() if scan.rules_changed and assumed is known else assumed
        if scan.doubtful or tracked.text != assumed.text:
            if watcher:
                watcher.drain(trusting=False)
            seen = scan.run(old, tracked.text)
        return tracked, seen

    def _recall(self, journal: Journal, limit: int) -> Memory | None:
        def is_usable(found: Memory | None) -> bool:
            return found is not None and found.limit == limit and journal.is_kept(found.revision)

        found = self._memory if is_usable(self._memory) else memory.load(journal.folder / "scan")
        return found if is_usable(found) else None

    def _limit(self, journal: Journal) -> int:
        try:
            settings = self._site.settings()
        except ForgeError:
            # Broken settings must not stop the restore that would mend them. `checkpoint` and `gc` report them.
            if last := self._memory or memory.load(journal.folder / "scan"):
                return last.limit
            settings = RevisionSettings()
        return int(settings.max_file_mb * 2**20)


def _unwatched(descriptor: int, path: bytes) -> None:
    pass
