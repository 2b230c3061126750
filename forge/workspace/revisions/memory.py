"""The last scan, kept between processes. It is only a cache: without it a checkpoint reads every file again."""

import marshal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3

from forge.workspace.revisions.manifest import Entry
from forge.workspace.revisions.scan import Seen
from forge.workspace.revisions.site import Tracked

# marshal's format and the stamps' hash function belong to one version of Python.
_HEADER = f"forge scan 1 {sys.implementation.cache_tag}\n".encode()


class Memory(NamedTuple):
    revision: str
    """Holds every object that `seen` names, for as long as it is kept."""
    limit: int
    tracked: Tracked
    seen: Seen


def load(file: Path) -> Memory | None:
    with suppress(OSError):
        data = file.read_bytes()
        body = memoryview(data)[len(_HEADER) + 32 :]
        if data.startswith(_HEADER + blake3(body).digest()):
            revision, limit, tracked, seen = marshal.loads(body)
            return Memory(revision, limit, Tracked(*tracked), _typed(seen))
    return None


def save(file: Path, memory: Memory) -> None:
    """Not synced, and not atomic: a torn file fails its hash."""
    body = marshal.dumps((memory.revision, memory.limit, tuple(memory.tracked), _plain(memory.seen)), 2)
    with suppress(OSError):
        file.unlink(missing_ok=True)
        file.write_bytes(_HEADER + blake3(body).digest() + body)


def _plain(seen: Seen) -> tuple[Any, ...]:
    folders = {name: _plain(child) for name, child in seen.folders.items()}
    left_out = {path: tuple(entry) for path, entry in seen.left_out.items()}
    return (tuple(seen.entry), *seen[1:5], folders, seen.linked, seen.polled, left_out)


def _typed(plain: tuple[Any, ...]) -> Seen:
    entry, stamp, marks, rules, files, folders, linked, polled, left_out = plain
    folders = {name: _typed(child) for name, child in folders.items()}
    left_out = {path: Entry(*found) for path, found in left_out.items()}
    return Seen(Entry(*entry), stamp, marks, rules, files, folders, linked, polled, left_out)
