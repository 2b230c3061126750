"""A folder as it is stored: a manifest that says everything, and a git tree that says what git can.

A manifest holds the hashes of the manifests below it, so one hash names a whole revision and a change costs only
the folders above it. Forge reads only manifests. The trees keep the objects reachable, and let git show them.
"""

import re
import stat
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import chain, starmap
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from blake3 import blake3

from forge.protocol.events import require_format
from forge.store.pack import BLOB, TREE
from forge.workspace.revisions.ignore import Source
from forge.workspace.revisions.objects import Objects, damaged

FORMAT = 1
_HEADER = struct.Struct("<III")
_RECORD = struct.Struct("<IQ32s20s20s")
_OWN_MANIFEST = b"100644 -\0"

# Names that git takes for its own on some file system, and checks or refuses. Also the escape itself.
_SPECIAL = re.compile(
    rb"\0%|\0\.git(?:modules|attributes)?[\0. :\x80-\xff]|~\d|\\"
    rb"|\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf",
    re.IGNORECASE,
)

# A path that was left out has no mode, and one of these in place of its size.
TOO_LARGE, UNREADABLE, SPECIAL_FILE, TOO_DEEP, GIT_NAME, UNSTEADY, GIT_DIRECTORY = range(7)
_REASONS = (
    "is larger than max_file_mb",
    "could not be read",
    "is a socket, a pipe or a device",
    "is too many folders deep",
    "has a name that some systems take for .git",
    "kept shrinking while it was read",
    "is a git directory",
)


class Entry(NamedTuple):
    mode: int
    size: int
    """For a folder, the number of files below it."""
    hash: bytes = bytes(32)
    """BLAKE3 of a file's bytes, a link's target or a folder's manifest."""
    oid: bytes = bytes(20)
    manifests: bytes = bytes(20)
    """For a folder, the git tree of its manifest and those below."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def files(self) -> int:
        return self.size if stat.S_ISDIR(self.mode) else 1 if self.mode else 0

    @property
    def omission(self) -> str | None:
        """Why it was left out, if it was."""
        return None if self.mode else _REASONS[self.size]


class Folder(NamedTuple):
    entries: Mapping[bytes, Entry]
    sources: tuple[Source, ...] = ()
    """The ignore rules that began here, even if their own files were ignored."""


def saved_mode(mode: int) -> int:
    """A restored file belongs to whoever restores it, so it must not come back set-user-id."""
    return stat.S_IFLNK if stat.S_ISLNK(mode) else mode if stat.S_ISDIR(mode) else mode & ~0o7000


def write_folder(objects: Objects, folder: Folder) -> Entry:
    """The entry has no permission bits: those belong to the folder above."""
    names = sorted(folder.entries)
    entries = [folder.entries[name] for name in names]
    texts = b"\0".join([*names, *chain(*folder.sources)])
    manifest = _HEADER.pack(FORMAT, len(names), len(folder.sources)) + b"".join(starmap(_RECORD.pack, entries)) + texts
    # Git sorts a folder as if its name ended with a slash.
    rows = {
        name + b"/" * entry.is_folder: _row(name, entry) for name, entry in zip(_git_names(names), entries, strict=True)
    }
    below = b"".join(_row_below(place, entry) for place, entry in enumerate(entries) if entry.is_folder)
    tree = b"".join(map(rows.__getitem__, sorted(rows)))
    return _stored(objects, sum(entry.files for entry in entries), manifest, tree, below)


def amend_folder(objects: Objects, entry: Entry, path: bytes, changes: Mapping[bytes, Entry]) -> Entry | None:
    """What `write_folder` would give for new content under old names, without a step for each unchanged name.

    None if a change is of any other kind.
    """
    # Nothing names the git tree of a folder without files, so `gc` does not keep it.
    if not entry.files:
        return None
    stored, below, texts = _read(objects, entry, path)
    manifest, tree, files = bytearray(stored), objects.read(entry.oid, path), entry.size
    names = texts[: _HEADER.unpack_from(stored)[1]]
    for git_name, (name, new) in zip(_git_names(list(changes)), changes.items(), strict=True):
        place = bisect_left(names, name)
        if names[place : place + 1] != [name]:
            return None
        offset = _HEADER.size + place * _RECORD.size
        old = Entry(*_RECORD.unpack_from(manifest, offset))
        row = _row(git_name, old)
        # One name can end with the bytes that start another's row.
        if not (old.files and new.files) or old.is_folder != new.is_folder or tree.count(row) != 1:
            return None
        _RECORD.pack_into(manifest, offset, *new)
        tree = tree.replace(row, _row(git_name, new))
        if new.is_folder:
            below = below.replace(_row_below(place, old), _row_below(place, new))
        files += new.files - old.files
    return _stored(objects, files, bytes(manifest), tree, below)


def read_folder(objects: Objects, entry: Entry | None, path: bytes) -> Folder:
    """What is not a folder reads as an empty one."""
    if entry is None or not entry.is_folder:
        return Folder({})
    manifest, _, texts = _read(objects, entry, path)
    _, count, sources = _HEADER.unpack_from(manifest)
    names = texts[:count]
    if not {b"", b".", b"..", b".git"}.isdisjoint(names) or b"/" in b"".join(names):
        raise damaged(b"A name in ./" + path)
    records = _RECORD.iter_unpack(manifest[_HEADER.size : _HEADER.size + count * _RECORD.size])
    entries = dict(zip(names, map(Entry._make, records), strict=True))
    return Folder(entries, tuple(Source(*texts[at : at + 3]) for at in range(count, count + 3 * sources, 3)))


def differences(old: Folder, new: Folder) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    """What is going comes first, since on some file systems `A` is in the way of `a`."""
    for name in sorted(old.entries.keys() - new.entries.keys()):
        yield name, old.entries[name], None
    for name, entry in new.entries.items():
        if (before := old.entries.get(name)) != entry:
            yield name, before, entry


def _read(objects: Objects, entry: Entry, path: bytes) -> tuple[bytes, bytes, list[bytes]]:
    """The verified manifest, the rows for the manifests below it, and its names followed by its rules."""
    what = b"The manifest of ./" + path
    rows = objects.read(entry.manifests, what).removeprefix(_OWN_MANIFEST)
    manifest = objects.read(rows[:20], what)
    if blake3(manifest).digest() != entry.hash:
        raise damaged(what)
    version, count, _ = _HEADER.unpack_from(manifest)
    require_format("A revision's manifest", version, FORMAT)
    return manifest, rows[20:], manifest[_HEADER.size + count * _RECORD.size :].split(b"\0")


def _stored(objects: Objects, files: int, manifest: bytes, tree: bytes, below: bytes) -> Entry:
    manifests = objects.add_listing(TREE, _OWN_MANIFEST + objects.add_listing(BLOB, manifest) + below)
    return Entry(stat.S_IFDIR, files, blake3(manifest).digest(), objects.add_listing(TREE, tree), manifests)


def _row(name: bytes, entry: Entry) -> bytes:
    if not entry.files:
        return b""
    kind = stat.S_IFMT(entry.mode)
    mode = kind if kind != stat.S_IFREG else 0o100755 if entry.mode & stat.S_IXUSR else 0o100644
    return b"%o %s\0%s" % (mode, name, entry.oid)


def _row_below(place: int, entry: Entry) -> bytes:
    return b"40000 %08x\0%s" % (place, entry.manifests)


def _git_names(names: list[bytes]) -> list[bytes]:
    if not _SPECIAL.search(b"\0%s\0" % b"\0".join(names)):
        return names
    return [b"%" + quote_from_bytes(name).encode() if _SPECIAL.search(b"\0%s\0" % name) else name for name in names]
