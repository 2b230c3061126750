"""Reads working files through their folder's descriptor, so that no symbolic link on the way is followed."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from operator import attrgetter

from blake3 import blake3

from forge.store.pack import BLOB, PackWriter, ShortRead
from forge.workspace.revisions.manifest import SPECIAL_FILE, TOO_LARGE, UNREADABLE, UNSTEADY, Entry, saved_mode
from forge.workspace.revisions.objects import CHUNK_BYTES, STREAMED_BYTES

AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Without O_NONBLOCK a file that has just become a pipe would hang the reader.
AS_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

# A program can put mtime back, but not ctime.
identity = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


def look(folder: int, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def save(
    pack: PackWriter, folder: int, name: bytes, status: os.stat_result, limit: int, advance: Callable[[int], None]
) -> Entry | None:
    """None if it is no longer what `status` describes. Any failure but a lack of permission is raised."""
    try:
        if stat.S_ISLNK(status.st_mode):
            return _whole(pack, status.st_mode, os.readlink(name, dir_fd=folder))
        if not stat.S_ISREG(status.st_mode):
            return None if stat.S_ISDIR(status.st_mode) else Entry(0, SPECIAL_FILE)
        descriptor = os.open(name, AS_FILE, dir_fd=folder)
    except PermissionError:
        return Entry(0, UNREADABLE)
    except OSError as error:
        if error.errno in (*GONE, errno.EINVAL):
            return None
        raise
    try:
        for _ in range(3):
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            if status.st_size > limit:
                return Entry(0, TOO_LARGE)
            if status.st_size <= STREAMED_BYTES:
                return _whole(pack, status.st_mode, b"".join(_chunks(descriptor, status.st_size, advance)))
            hasher = blake3()
            try:
                oid = pack.add_stream(status.st_size, _hashed(_chunks(descriptor, status.st_size, advance), hasher))
            except ShortRead:
                continue
            return Entry(saved_mode(status.st_mode), status.st_size, hasher.digest(), oid)
        return Entry(0, UNSTEADY)
    finally:
        os.close(descriptor)


def holds(folder: int, name: bytes, status: os.stat_result, entry: Entry | None) -> bool:
    """Whether the file or link that `status` describes is exactly `entry`. Trusts nothing but its bytes."""
    if entry is None or entry.is_folder or (saved_mode(status.st_mode), status.st_size) != entry[:2]:
        return False
    hasher = blake3()
    if stat.S_ISLNK(status.st_mode):
        hasher.update(os.readlink(name, dir_fd=folder))
    else:
        with open(os.open(name, AS_FILE, dir_fd=folder), "rb", buffering=0) as file:
            while chunk := file.read(min(entry.size + 1, CHUNK_BYTES)):
                hasher.update(chunk)
    return hasher.digest() == entry.hash


def read_small(folder: int, name: bytes) -> bytes:
    """A file of rules. As in git, one that is a link or cannot be read counts as empty."""
    try:
        descriptor = os.open(name, AS_FILE, dir_fd=folder)
    except OSError as error:
        if error.errno in (*GONE, errno.EACCES, errno.ENXIO):
            return b""
        raise
    try:
        status = os.fstat(descriptor)
        return os.read(descriptor, min(status.st_size, STREAMED_BYTES)) if stat.S_ISREG(status.st_mode) else b""
    finally:
        os.close(descriptor)


def _whole(pack: PackWriter, mode: int, data: bytes) -> Entry:
    return Entry(saved_mode(mode), len(data), blake3(data).digest(), pack.add(BLOB, data))


def _chunks(descriptor: int, size: int, advance: Callable[[int], None]) -> Iterator[bytes]:
    """Stops at `size`, so that a growing log is saved as far as it had come."""
    offset = 0
    while offset < size and (chunk := os.pread(descriptor, min(size - offset, CHUNK_BYTES), offset)):
        offset += len(chunk)
        advance(len(chunk))
        yield chunk


def _hashed(chunks: Iterator[bytes], hasher: blake3) -> Iterator[bytes]:
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
