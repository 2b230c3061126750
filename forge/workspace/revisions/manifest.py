"""A folder as it is stored: a manifest that says everything, and a git tree that says what git can.

A manifest holds the hashes of the manifests below it, so one hash names a whole revision and a change costs only
the folders above it. Forge reads only manifests. The trees keep the objects reachable, and let git show them.
"""

import re
import stat
import struct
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
TOO_LARGE, UNREADABLE, SPECIAL_FILE, TOO_DEEP, GIT_NAME, UNSTEADY = range(6)
_REASONS = (
    "is larger than max_file_mb",
    "could not be read",
    "is a socket, a pipe or a device",
    "is too many folders deep",
    "has a name that some systems take for .git",
    "kept shrinking while it was read",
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
    rows: dict[bytes, bytes] = {}
    below: set[bytes] = set()
    files = 0
    for name, (mode, size, own_hash, oid, manifests) in zip(_git_names(names), entries, strict=True):
        if stat.S_ISDIR(mode):
            files += size
            below.add(b"40000 %s\0%s" % (own_hash.hex().encode(), manifests))
            if size:
                rows[name + b"/"] = b"40000 " + name + b"\0" + oid
        elif mode:
            files += 1
            kind = b"120000 " if mode == stat.S_IFLNK else b"100755 " if mode & stat.S_IXUSR else b"100644 "
            rows[name] = kind + name + b"\0" + oid
    add = objects.pack.add
    tree = add(TREE, b"".join(map(rows.__getitem__, sorted(rows))))
    manifests = add(TREE, b"".join([_OWN_MANIFEST, add(BLOB, manifest), *sorted(below)]))
    return Entry(stat.S_IFDIR, files, blake3(manifest).digest(), tree, manifests)


def read_folder(objects: Objects, entry: Entry | None, path: bytes) -> Folder:
    """What is not a folder reads as an empty one."""
    if entry is None or not entry.is_folder:
        return Folder({})
    what = b"The manifest of ./" + path
    manifest = objects.read(objects.read(entry.manifests, what)[len(_OWN_MANIFEST) :][:20], what)
    if blake3(manifest).digest() != entry.hash:
        raise damaged(what)
    version, count, sources = _HEADER.unpack_from(manifest)
    require_format("A revision's manifest", version, FORMAT)
    end = _HEADER.size + count * _RECORD.size
    texts = manifest[end:].split(b"\0")
    names = texts[:count]
    if not {b"", b".", b"..", b".git"}.isdisjoint(names) or b"/" in b"".join(names):
        raise damaged(what)
    entries = dict(zip(names, map(Entry._make, _RECORD.iter_unpack(manifest[_HEADER.size : end])), strict=True))
    return Folder(entries, tuple(Source(*texts[at : at + 3]) for at in range(count, count + 3 * sources, 3)))


def differences(old: Folder, new: Folder) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    """What is going comes first, since on some file systems `A` is in the way of `a`."""
    for name in sorted(old.entries.keys() - new.entries.keys()):
        yield name, old.entries[name], None
    for name, entry in new.entries.items():
        if (before := old.entries.get(name)) != entry:
            yield name, before, entry


def _git_names(names: list[bytes]) -> list[bytes]:
    if not _SPECIAL.search(b"\0%s\0" % b"\0".join(names)):
        return names
    return [b"%" + quote_from_bytes(name).encode() if _SPECIAL.search(b"\0%s\0" % name) else name for name in names]
