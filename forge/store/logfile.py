"""A hash-chained log in one JSONL file. An event counts once its whole line is there."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.store import chain
from forge.store.disk import sync_folder
from forge.store.events import parse_line
from forge.store.repository import writing


class LogFile:
    """The caller holds a lock that keeps other writers out."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, event: Event) -> Event:
        """Numbers the event, and returns once it is on the disk."""
        last = next(self._lines_back(b"\n"), None)
        event = event.model_copy(update={"seq": parse_line(last).seq + 1 if last else 1})
        line = chain.seal(event.to_bytes(), chain.hash_of(last) if last else chain.GENESIS)
        with self._mapped() as data:
            whole = data.rfind(b"\n") + 1
        with writing(), self.path.open("ab") as file:
            # What follows the last line break is a killed writer's, and nobody has seen it.
            if file.tell() > whole:
                file.truncate(whole)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
            if not last:
                sync_folder(self.path.parent)
        return event

    def lines(self) -> Iterator[bytes]:
        """Every line from the first, verified."""
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from chain.verified((line for line in file if line.endswith(b"\n")), str(self.path))

    def newest_first(self, containing: bytes = b"\n") -> Iterator[Event]:
        """Checks each line that it yields against its own hash, but not the chain."""
        return map(parse_line, self._lines_back(containing))

    def _lines_back(self, containing: bytes) -> Iterator[bytes]:
        with self._mapped() as data:
            end = data.rfind(b"\n") + 1
            while (found := data.rfind(containing, 0, end)) >= 0:
                end = data.rfind(b"\n", 0, found) + 1
                line = data[end : data.find(b"\n", found) + 1]
                if not chain.is_intact(line):
                    number = data[:end].count(b"\n") + 1
                    raise ForgeError(
                        Code.STORAGE_ERROR,
                        f"Line {number} of {self.path} does not match its hash.",
                        hint="Restore the file from a backup, or move it aside to start a new log.",
                    )
                yield line

    @contextmanager
    def _mapped(self) -> Iterator[mmap.mmap | bytes]:
        if not self.path.exists() or not self.path.stat().st_size:
            yield b""
            return
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
