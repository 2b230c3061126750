"""A hash-chained log in one JSONL file. An event counts once its whole line is there.

A whole line never changes, but a writer may cut off a torn last one at any moment. So readers take no lock, stop at the
last line break that they saw, and never map the file, which would turn that cut into a SIGBUS.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.store import chain
from forge.store.disk import sync_folder
from forge.store.events import parse_line


class Position(NamedTuple):
    """The place just after an event."""

    seq: int = 0
    hash: str = chain.GENESIS
    offset: int = 0

    def after(self, line: bytes) -> Position:
        return Position(self.seq + 1, chain.hash_of(line), self.offset + len(line))


START = Position()
_BLOCK = 2**16


class LogFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, event: Event) -> Event:
        """Numbers the event, and returns once it is on the disk. The caller's lock keeps other writers out."""
        end = self.end()
        event = event.model_copy(update={"seq": end.seq + 1})
        with appending(self.path), self.path.open("ab") as file:
            appender = Appender(self.path, file.fileno(), end)
            appender.stage(event.to_bytes())
            appender.write(appender.take())
        return event

    def lines(self, after: Position = START, until: int | None = None) -> Iterator[bytes]:
        """Each line past `after` that ends by the offset `until`, verified."""
        return chain.verified(self._whole(after.offset, until), str(self.path), after.hash, after.seq + 1)

    def size(self) -> int:
        """Of the whole lines."""
        with self._opened() as (_, whole):
            return whole

    def position(self, seq: int) -> Position:
        """After event `seq`, or after the last if the log is shorter. Costs the logarithm of the log's length."""
        with self._opened() as (file, whole):
            if seq <= 0 or not whole:
                return START
            found = bisect_left(range(whole), seq, key=lambda offset: self._around(file, offset)[1].seq)
            return self._around(file, min(found, whole - 1))[1]

    def end(self) -> Position:
        with self._opened() as (file, whole):
            return self._around(file, whole - 1)[1] if whole else START

    def ending_at(self, offset: int) -> Event | None:
        """The event whose line ends at `offset`, if there is one."""
        with self._opened() as (file, whole):
            if not 0 < offset <= whole:
                return None
            event, after = self._around(file, offset - 1)
            return event if after.offset == offset else None

    def newest_first(self, containing: bytes = b"\n") -> Iterator[Event]:
        """Checks each line that it yields against its own hash, but not the chain."""
        with self._opened() as (file, start):
            while start:
                stop, start = start, _line_start(file, max(0, start - _BLOCK))
                file.seek(start)
                data = file.read(end := stop - start)
                while (found := data.rfind(containing, 0, end)) >= 0:
                    end = data.rfind(b"\n", 0, found) + 1
                    yield self._checked(file, start + end, data[end : data.index(b"\n", found) + 1])

    def _whole(self, offset: int, until: int | None) -> Iterator[bytes]:
        with self._opened() as (file, whole):
            room = (whole if until is None else min(whole, until)) - offset
            file.seek(offset)
            for line in file:
                if (room := room - len(line)) < 0:
                    return
                yield line

    def _around(self, file: BinaryIO, offset: int) -> tuple[Event, Position]:
        file.seek(start := _line_start(file, offset))
        event = self._checked(file, start, line := file.readline())
        return event, Position(event.seq, chain.hash_of(line), start + len(line))

    def _checked(self, file: BinaryIO, start: int, line: bytes) -> Event:
        if not chain.is_intact(line):
            file.seek(0)
            number = sum(file.read(min(_BLOCK, start - at)).count(b"\n") for at in range(0, start, _BLOCK)) + 1
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"Line {number} of {self.path} does not match its hash.",
                hint="Restore the file from a backup, or move it aside to start a new log.",
            )
        return parse_line(line)

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, int]]:
        """The file, and where its last whole line ends."""
        with self.path.open("rb") if self.path.exists() else BytesIO() as file:
            size = file.seek(0, os.SEEK_END)
            yield file, _line_start(file, size)


def _line_start(file: BinaryIO, offset: int) -> int:
    """Just after the last line break before `offset`."""
    size = 2**10
    while offset:
        start = max(0, offset - size)
        if (found := os.pread(file.fileno(), offset - start, start).rfind(b"\n")) >= 0:
            return start + found + 1
        offset, size = start, _BLOCK
    return 0


class Appender:
    """The one writer of a log. Lines are staged on one thread, and may be written on another."""

    def __init__(self, path: Path, descriptor: int, end: Position) -> None:
        """`descriptor` is open for appending, and `end` follows the last whole line."""
        self._path, self._descriptor = path, descriptor
        self.seq, self._hash, self._offset = end
        self._staged: list[bytes] = []
        self._is_new = not end.offset
        # What follows the last line break is a killed writer's, and nobody has seen it.
        if os.fstat(descriptor).st_size > end.offset:
            with appending(path):
                os.ftruncate(descriptor, end.offset)

    @property
    def end(self) -> Position:
        return Position(self.seq, self._hash, self._offset)

    def stage(self, record: bytes) -> None:
        self._staged.append(line := chain.seal(record, self._hash))
        self.seq += 1
        self._hash = chain.hash_of(line)
        self._offset += len(line)

    def take(self) -> bytes:
        staged, self._staged = self._staged, []
        return b"".join(staged)

    def write(self, data: bytes) -> None:
        """Returns once `data` is on the disk. After a failure the log is whole, and this Appender is of no more use."""
        written = 0
        try:
            # First, so that a log which holds anything is certain to be in its folder.
            if self._is_new:
                sync_folder(self._path.parent)
                self._is_new = False
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
            os.fsync(self._descriptor)
        except OSError:
            with appending(self._path):
                # Whole lines stay, since a reader in another process may have synced and shown them.
                torn = written - data.rfind(b"\n", 0, written) - 1
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - torn)
                raise


@contextmanager
def appending(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Check that its disk has room and that you may write to it."
        raise ForgeError(Code.STORAGE_ERROR, f"Could not write to {path}: {error.strerror}.", hint=hint) from None
