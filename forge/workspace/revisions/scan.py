"""Saves the working files, reading only those whose status differs from the last scan's."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from forge.workspace.revisions import reading
from forge.workspace.revisions.ignore import REPOSITORY, RULE_FILES, TRACKED, Rules, Source, plain
from forge.workspace.revisions.manifest import (
    GIT_DIRECTORY,
    GIT_NAME,
    TOO_DEEP,
    UNREADABLE,
    UNSTEADY,
    Entry,
    Folder,
    amend_folder,
    read_folder,
    write_folder,
)
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.reading import identity
from forge.workspace.revisions.results import Progress
from forge.workspace.revisions.site import Site, read_rules

MAX_DEPTH = 100
# File times come from a coarse clock, so a file changed this recently could change again and keep its status.
SETTLING_NS = 30_000_000
_WHOLE_SECONDS_SETTLING_NS = 2_100_000_000
_UNTRUSTED = 0
_MARKS = (b".git", *RULE_FILES)
# In .pulsing: the store, the reply cache, and a store that is being made.
_OWN = re.compile(rb"store(-cache|\.\w{8})?")


class Seen(NamedTuple):
    """What a scan found in one folder. It is never changed, so a scan that fails leaves the last one's intact."""

    entry: Entry
    stamp: int
    """Of the folder itself. While it holds, no name has come or gone."""
    marks: tuple[bytes, ...]
    """The names here that bring rules."""
    rules: bytes
    files: dict[bytes, int]
    """The stamp of all that is neither ignored nor a folder."""
    folders: dict[bytes, Seen]
    linked: frozenset[bytes]
    """Files with another name somewhere, through which they can change unannounced."""
    polled: bool
    """Whether anything here or below has to be looked at even if no change was announced."""
    left_out: dict[bytes, Entry]

    def all_left_out(self, path: bytes = b"") -> Iterator[tuple[bytes, Entry]]:
        yield from ((path + name, entry) for name, entry in self.left_out.items())
        for name, child in self.folders.items():
            if child.polled:
                yield from child.all_left_out(path + name + b"/")


_NOTHING = Seen(Entry(0, 0), _UNTRUSTED, (), b"", {}, {}, frozenset(), False, {})

Suspects = dict[bytes, set[bytes]]
"""The names that may have changed in each folder, with an item for every folder above too."""


def suspect(suspects: Suspects, folder: bytes, name: bytes) -> None:
    way = folder
    while way not in suspects:
        suspects[way] = set()
        way = way[: way.rfind(b"/", 0, -1) + 1]
    suspects[folder].add(name)


class Scan:
    def __init__(
        self, site: Site, objects: Objects, limit: int, progress: Progress, entering: Callable[[int, bytes], None]
    ) -> None:
        """`entering` gets each folder before anything in it is looked at."""
        self._site = site
        self._objects = objects
        self._limit = limit
        self._progress = progress
        self._entering = entering
        self._started = time.time_ns()
        self._bytes = 0
        self._tracked: tuple[Source, ...] = ()
        self.files_read = 0
        self.rules_changed = False
        self.doubtful = False
        """A new hard link was found, so a name that was not among the suspects may have changed."""

    def run(self, last: Seen | None, tracked: bytes, suspects: Suspects | None = None) -> Seen:
        """Without `suspects`, everything is looked at."""
        self._tracked = (Source(TRACKED, b"", tracked),) if tracked else ()
        root = os.open(self._site.root, reading.AS_FOLDER)
        try:
            seen = self._visit(root, b"", last or _NOTHING, Rules(), suspects)
        finally:
            os.close(root)
        return seen._replace(entry=seen.entry._replace(mode=stat.S_IFDIR))

    def _visit(self, fd: int, path: bytes, old: Seen, outer: Rules, suspects: Suspects | None) -> Seen:
        if suspects is None:
            self._entering(fd, path)
        status = os.fstat(fd)
        named = None if suspects is None else suspects.get(path, set())
        # Where changes are announced, a stamp that was too fresh to trust is no reason to list the folder again.
        is_listed = hash(identity(status)) == old.stamp or (named == set() and not old.polled)
        listing = None if is_listed else self._list(fd, path)
        if path and listing and listing.get(b"objects") and listing.get(b"refs") and b"HEAD" in listing:
            return _NOTHING._replace(entry=Entry(0, GIT_DIRECTORY))
        marks = old.marks if listing is None else tuple(mark for mark in _MARKS if mark in listing)
        sources = self._sources(fd, path, marks) if marks or not path else ()
        rules = outer.within(path, sources) if sources else outer
        same_rules = rules.key == old.rules
        self.rules_changed |= not same_rules and bool(old.entry.mode or sources)
        if not same_rules and suspects is not None:
            return self._visit(fd, path, old, outer, None)
        if listing is None and same_rules:
            stamp, files, folders = old.stamp, list(old.files), list(old.folders)
        else:
            stamp = hash(identity(status)) if self._has_settled(status) else _UNTRUSTED
            files, folders = self._sift(listing or self._list(fd, path), path, rules, old if same_rules else _NOTHING)

        stamps, changes, linked = self._files(fd, files, old, named)
        children = self._folders(fd, path, folders, old, rules, suspects) if folders else {}
        is_same = stamps is old.files and (stamp, marks, status.st_mode) == (old.stamp, old.marks, old.entry.mode)
        if is_same and same_rules and children == old.folders and len(children) == len(folders):
            return old
        for name, child in children.items():
            if name not in old.folders or child.entry != old.folders[name].entry:
                changes[name] = child.entry
        if len(stamps) + len(children) < len(files) + len(folders):
            stamp = _UNTRUSTED

        entry, left_out = None, old.left_out
        # A new name is always among the changes, where `amend_folder` declines it.
        if old.entry.mode and same_rules and (len(stamps), len(children)) == (len(old.files), len(old.folders)):
            entry = amend_folder(self._objects, old.entry, path, changes) if changes else old.entry
        if entry is None:
            known = {**read_folder(self._objects, old.entry, path).entries, **changes}
            entries = {name: known[name] for name in (*stamps, *children)}
            entry = write_folder(self._objects, Folder(entries, sources))
            left_out = {name: found for name, found in entries.items() if not found.mode}
        polled = bool(linked or left_out) or b".git" in marks or any(child.polled for child in children.values())
        entry = entry._replace(mode=status.st_mode)
        return Seen(entry, stamp, marks, rules.key, stamps, children, linked, polled, left_out)

    def _folders(
        self, fd: int, path: bytes, names: list[bytes], old: Seen, rules: Rules, suspects: Suspects | None
    ) -> dict[bytes, Seen]:
        children = {}
        named = suspects.get(path, ()) if suspects else ()
        for name in names:
            below, before = path + name + b"/", old.folders.get(name, _NOTHING)
            # A folder that was itself named may be another one altogether, of which nothing was announced.
            known = suspects if name not in named and before.entry.mode else None
            if known is not None and below not in known and not before.polled:
                children[name] = before
            elif child := self._descend(fd, name, below, before, rules, known):
                children[name] = child
        return children

    def _descend(
        self, parent: int, name: bytes, path: bytes, old: Seen, rules: Rules, suspects: Suspects | None
    ) -> Seen | None:
        if name.lower() == b".git" or path.count(b"/") > MAX_DEPTH:
            return _NOTHING._replace(entry=Entry(0, GIT_NAME if name.lower() == b".git" else TOO_DEEP))
        try:
            fd = os.open(name, reading.AS_FOLDER, dir_fd=parent)
        except PermissionError:
            return _NOTHING._replace(entry=Entry(0, UNREADABLE))
        except OSError as error:
            if error.errno in reading.GONE:
                return None
            raise
        try:
            return self._visit(fd, path, old, rules, suspects)
        except _Closed:
            return _NOTHING._replace(entry=Entry(0, UNREADABLE))
        finally:
            os.close(fd)

    def _files(
        self, fd: int, names: list[bytes], old: Seen, named: set[bytes] | None
    ) -> tuple[dict[bytes, int], dict[bytes, Entry], frozenset[bytes]]:
        """The stamps of all these files, the entries of those that had to be read, and the hard-linked ones."""
        stamps = {}
        if named is not None:
            again = named.union(old.linked, old.left_out)
            if not again and names == list(old.files):
                return old.files, {}, old.linked
            stamps = {name: old.files[name] for name in names if name in old.files}
            names = [name for name in names if name in again or name not in stamps]
        try:
            statuses: list[os.stat_result | None] = list(map(partial(os.lstat, dir_fd=fd), names))
            # The whole cost of a folder in which nothing changed, without a line of Python for each file.
            if (
                named is None
                and list(map(hash, map(identity, statuses))) == list(old.files.values())
                and names == list(old.files)
            ):
                return old.files, {}, old.linked
        except FileNotFoundError:
            statuses = [reading.look(fd, name) for name in names]
        except PermissionError as error:
            raise _Closed(error.errno, error.strerror) from None
        changes, linked = {}, set()
        for name, status in zip(names, statuses, strict=True):
            stamps.pop(name, None)
            if status is None:
                continue
            stamp = hash(identity(status))
            if status.st_nlink > 1:
                linked.add(name)
                self.doubtful |= named is not None and name not in old.linked
            if stamp != old.files.get(name) or (named is not None and name in named):
                self.files_read += 1
                entry = (
                    Entry(0, GIT_NAME)
                    if name.lower() == b".git"
                    else reading.save(self._objects.pack, fd, name, status, self._limit, self._advance)
                )
                if entry is None:
                    continue
                changes[name] = entry
                if not self._has_settled(status) or entry[:2] in ((0, UNREADABLE), (0, UNSTEADY)):
                    stamp = _UNTRUSTED
            stamps[name] = stamp
        return stamps, changes, frozenset(linked)

    def _list(self, fd: int, path: bytes) -> dict[bytes, bool]:
        """Whether each name is a folder's."""
        with os.scandir(fd) as found:
            listing = {os.fsencode(item.name): item.is_dir(follow_symlinks=False) for item in found}
        if path == b".pulsing/" or path.endswith(b"/.pulsing/"):
            return {name: is_folder for name, is_folder in listing.items() if not _OWN.fullmatch(name)}
        return listing

    def _sift(
        self, listing: dict[bytes, bool], path: bytes, rules: Rules, old: Seen
    ) -> tuple[list[bytes], list[bytes]]:
        files: list[bytes] = []
        folders: list[bytes] = []
        for name, is_folder in listing.items():
            if name in (old.folders if is_folder else old.files) or not (
                name == b".git" or path + name in self._site.private or rules.ignores(path, name, is_folder)
            ):
                (folders if is_folder else files).append(name)
        return files, folders

    def _sources(self, fd: int, path: bytes, marks: tuple[bytes, ...]) -> tuple[Source, ...]:
        sources = [] if path else [*self._tracked, *self._site.outer_rules()]
        if path and b".git" in marks:
            personal = read_rules(self._site.rule_files[0][0])
            own = read_rules(self._site.root / os.fsdecode(path) / ".git" / "info" / "exclude")
            sources.append(Source(REPOSITORY, b"", personal + b"\n" + own))
        sources += (Source(RULE_FILES[mark], b"", reading.read_small(fd, mark)) for mark in marks if mark in RULE_FILES)
        return tuple(map(plain, sources))

    def _has_settled(self, status: os.stat_result) -> bool:
        margin = SETTLING_NS if status.st_ctime_ns % 10**9 else _WHOLE_SECONDS_SETTLING_NS
        return status.st_ctime_ns < self._started - margin

    def _advance(self, size: int) -> None:
        self._bytes += size
        self._progress("Saving", self._bytes)


class _Closed(PermissionError):
    """A folder may be listed but not entered."""
