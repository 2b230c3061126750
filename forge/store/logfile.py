"""A hash-chained log in one JSONL file. An event counts once its whole line is there."""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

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
        if self.path.exists():
            yield from chain.verified(self._whole(after.offset, until), str(self.path), after.hash, after.seq + 1)

    def position(self, seq: int) -> Position:
        """After event `seq`, or after the last if the log is shorter. Costs the logarithm of the log's length."""
        if seq <= 0:
            return START
        with self._mapped() as data:
            whole = data.rfind(b"\n") + 1
            found = bisect_left(range(whole), seq, key=lambda offset: self._around(data, offset)[1].seq)
            return self._around(data, min(found, whole - 1))[1] if whole else START

    def end(self) -> Position:
        with self._mapped() as data:
            last = data.rfind(b"\n")
            return self._around(data, last)[1] if last >= 0 else START

    def ending_at(self, offset: int) -> Event | None:
        """The event whose line ends at `offset`, if there is one."""
        with self._mapped() as data:
            return self._around(data, offset - 1)[0] if data[offset - 1 : offset] == b"\n" else None

    def newest_first(self, containing: bytes = b"\n") -> Iterator[Event]:
        """Checks each line that it yields against its own hash, but not the chain."""
        with self._mapped() as data:
            end = data.rfind(b"\n") + 1
            while (found := data.rfind(containing, 0, end)) >= 0:
                end = data.rfind(b"\n", 0, found) + 1
                yield self._around(data, found)[0]

    def _whole(self, offset: int, until: int | None) -> Iterator[bytes]:
        with self.path.open("rb", buffering=2**16) as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                if line[-1] != 10 or (until is not None and offset > until):
                    return
                yield line

    def _around(self, data: mmap.mmap | bytes, offset: int) -> tuple[Event, Position]:
        start, end = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset) + 1
        if not chain.is_intact(line := data[start:end]):
            number = data[:start].count(b"\n") + 1
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"Line {number} of {self.path} does not match its hash.",
                hint="Restore the file from a backup, or move it aside to start a new log.",
            )
        event = parse_line(line)
        return event, Position(event.seq, chain.hash_of(line), end)

    @contextmanager
    def _mapped(self) -> Iterator[mmap.mmap | bytes]:
        if not self.path.exists() or not self.path.stat().st_size:
            yield b""
            return
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


class Appender:
    """The one writer of a log. Lines are staged on one thread, and may be written on another."""

    def __init__(self, path: Path, descriptor: int, end: Position) -> None:
        """`descriptor` is open for appending, and `end` follows the last whole line."""
        self._path, self._descriptor = path, descriptor
        self._seq, self._hash, self._offset = end
        self._staged: list[bytes] = []
        self._is_new = not end.offset
        # What follows the last line break is a killed writer's, and nobody has seen it.
        if os.fstat(descriptor).st_size > end.offset:
            with appending(path):
                os.ftruncate(descriptor, end.offset)

    @property
    def end(self) -> Position:
        return Position(self._seq, self._hash, self._offset)

    def stage(self, record: bytes) -> None:
        self._staged.append(line := chain.seal(record, self._hash))
        self._seq += 1
        self._hash = chain.hash_of(line)
        self._offset += len(line)

    def take(self) -> bytes:
        staged, self._staged = self._staged, []
        return b"".join(staged)

    def write(self, data: bytes) -> None:
        """Returns once `data` is on the disk. After a failure the log is whole, and this Appender is of no more use."""
        written = 0
        try:
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
            os.fsync(self._descriptor)
            if self._is_new:
                sync_folder(self._path.parent)
                self._is_new = False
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
