"""Writes any number of git objects as one pack, at the cost of three syncs. See gitformat-pack(5).

libgit2 can pack only what it has already written loose, a file and a sync for each object.
"""

import hashlib
import os
import struct
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import deflate

from forge.store.disk import replace_file, sync_folder

COMMIT, TREE, BLOB = 1, 2, 3
PREFIX = "pack-revisions"
"""Starts the name of a pack whose objects no writer is about to make reachable, once the writers' locks are held."""

_KINDS = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob"}
_HEADER = struct.Struct(">4sII")
_BATCH_BYTES = 2**20
_THREADS = min(os.cpu_count() or 1, 4)
_LONG_OFFSET = 2**31
# A few objects are written for speed, and many for size, since other cores then do the compressing.
_QUICK, _TIGHT = 1, 6

_Object = tuple[bytes, int, bytes, bool]


class ShortRead(Exception):
    """A stream did not have the size that was announced."""


class PackWriter:
    """Nothing can be read until `publish`. One writer at a time: the caller holds a lock."""

    def __init__(self, folder: Path, is_stored: Callable[[bytes], bool]) -> None:
        self._folder = folder
        # One fixed name, so that killed writers cannot fill the disk.
        self._partial = folder / "tmp_pack_revisions"
        self._is_stored = is_stored
        self._file: BinaryIO | None = None
        self._taken: set[bytes] = set()
        self._index: list[tuple[bytes, int, int]] = []
        self._batch: list[_Object] = []
        self._batch_bytes = 0
        self._pool: ThreadPoolExecutor | None = None
        self._compressing: deque[Future[list[tuple[bytes, bytes]]]] = deque()

    def add(self, kind: int, data: bytes, *, is_hashes: bool = False) -> bytes:
        """Returns the object's id. What is mostly hashes shrinks little, and is compressed only in bulk."""
        oid = hashlib.sha1(b"%s %d\0%s" % (_KINDS[kind], len(data), data)).digest()
        if self._take(oid):
            self._batch.append((oid, kind, data, is_hashes))
            self._batch_bytes += len(data)
            if self._batch_bytes >= _BATCH_BYTES:
                self._pool = self._pool or ThreadPoolExecutor(_THREADS)
                self._compressing.append(self._pool.submit(_compressed, self._batch, _TIGHT))
                self._batch, self._batch_bytes = [], 0
                if len(self._compressing) > _THREADS:
                    self._write(self._compressing.popleft().result())
        return oid

    def add_stream(self, size: int, chunks: Iterable[bytes]) -> bytes:
        """A blob of any size, in the memory of one chunk."""
        file = self._open()
        start, header = file.tell(), _object_header(BLOB, size)
        sha, crc, compressor, kept = hashlib.sha1(b"blob %d\0" % size), zlib.crc32(header), None, False
        try:
            file.write(header)
            for chunk in chunks:
                # Media and archives do not shrink, and trying takes twenty times as long as copying.
                compressor = compressor or zlib.compressobj(int(len(zlib.compress(chunk, 1)) < 0.9 * len(chunk)))
                sha.update(chunk)
                size -= len(chunk)
                file.write(packed := compressor.compress(chunk))
                crc = zlib.crc32(packed, crc)
            if size or compressor is None:
                raise ShortRead
            file.write(packed := compressor.flush())
            if kept := self._take(sha.digest()):
                self._index.append((sha.digest(), zlib.crc32(packed, crc), start))
            return sha.digest()
        finally:
            if not kept:
                file.truncate(file.seek(start))

    def publish(self) -> None:
        while self._compressing:
            self._write(self._compressing.popleft().result())
        self._write(_compressed(self._batch, _QUICK))
        if self._index:
            file = self._open()
            file.seek(0)
            file.write(_HEADER.pack(b"PACK", 2, len(self._index)))
            file.seek(0)
            sha = hashlib.sha1()
            while chunk := file.read(2**18):
                sha.update(chunk)
            file.write(sha.digest())
            file.flush()
            os.fsync(file.fileno())
            pack = self._partial.replace(self._folder / f"{PREFIX}-{sha.hexdigest()}.pack")
            # Git finds a pack by its index, so that comes last.
            replace_file(pack.with_suffix(".idx"), _index_file(self._index, sha.digest()), 0o444)
        elif self._taken:
            # A killed writer may have left these objects in a pack whose name was never synced.
            sync_folder(self._folder)
        self.close()

    def close(self) -> None:
        """Discards whatever was not published."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        file, self._file, self._pool = self._file, None, None
        self._index, self._batch, self._taken = [], [], set()
        self._compressing.clear()
        if file:
            self._partial.unlink(missing_ok=True)
            file.close()

    def _take(self, oid: bytes) -> bool:
        if oid in self._taken:
            return False
        self._taken.add(oid)
        return not self._is_stored(oid)

    def _open(self) -> BinaryIO:
        if self._file is None:
            self._partial.unlink(missing_ok=True)
            self._file = open(os.open(self._partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444), "r+b", 2**18)  # noqa: SIM115
            self._file.write(bytes(_HEADER.size))
        return self._file

    def _write(self, objects: list[tuple[bytes, bytes]]) -> None:
        if objects:
            file = self._open()
            offset = file.tell()
            for oid, packed in objects:
                self._index.append((oid, deflate.crc32(packed), offset))
                offset += file.write(packed)


def _compressed(batch: list[_Object], level: int) -> list[tuple[bytes, bytes]]:
    return [
        (
            oid,
            _object_header(kind, len(data))
            + deflate.zlib_compress(data, 0 if is_hashes and level == _QUICK else level),
        )
        for oid, kind, data, is_hashes in batch
    ]


def _object_header(kind: int, size: int) -> bytes:
    header, byte, size = bytearray(), kind << 4 | size & 15, size >> 4
    while size:
        header.append(byte | 128)
        byte, size = size & 127, size >> 7
    header.append(byte)
    return bytes(header)


def _index_file(index: list[tuple[bytes, int, int]], checksum: bytes) -> bytes:
    oids, crcs, offsets = zip(*sorted(index), strict=True)
    fanout = [*(bisect_left(oids, bytes([first])) for first in range(1, 256)), len(oids)]
    long = {offset: place for place, offset in enumerate(offset for offset in offsets if offset >= _LONG_OFFSET)}
    short = (2**31 | long[offset] if offset in long else offset for offset in offsets)
    tables = struct.pack(f">{2 * len(oids)}I{len(long)}Q", *crcs, *short, *long)
    body = b"\xfftOc" + struct.pack(">257I", 2, *fanout) + b"".join(oids) + tables + checksum
    return body + hashlib.sha1(body).digest()
