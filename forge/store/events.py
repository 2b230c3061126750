"""A hash-chained log kept in a git tree, in segments so that a write costs the same at any length."""

import json
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import NamedTuple

from forge.protocol.canonical import canonical
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import MAJOR, Event, parse_event, require_format
from forge.store import chain
lazy from forge.store.repository import storage_errors
lazy from forge.store.tree import Tree

FORMAT = 1
HEAD = "head.json"
# Both numbers are part of the format: they decide the path of each event.
SEGMENT_EVENTS = 64
FOLDER_SEGMENTS = 256


class Head(NamedTuple):
    seq: int
    hash: str


class EventStore:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._unwritten: dict[str, bytes] = {}
        self.head = Head(0, chain.GENESIS)
        if tree.names():
            with storage_errors(f"read {HEAD} in the ledger"):
                fields = dict(json.loads(tree.read(HEAD) or b""))
                require_format("The ledger", fields["format"], FORMAT)
                self.head = Head(int(fields["seq"]), fields["hash"])

    def append(self, event: Event) -> None:
        if event.seq != self.head.seq + 1:
            raise ForgeError(Code.CONFLICT, f"Event {event.seq} cannot follow event {self.head.seq}.")
        path = segment_path(event.seq)
        line = chain.seal(event.to_bytes(), self.head.hash)
        self._unwritten[path] = self._segment(path) + line
        self.head = Head(event.seq, chain.hash_of(line))

    def flush(self) -> None:
        for path, segment in self._unwritten.items():
            self._tree.put(path, segment)
        self._unwritten.clear()
        self._tree.put(HEAD, canonical({"format": FORMAT, **self.head._asdict()}))

    def lines(self) -> Iterator[bytes]:
        """Every stored line from the first, verified."""
        return (line for _, _, lines in self._verified() for line in lines)

    def matching(self, search: Callable[[bytes], object]) -> Iterator[tuple[int, bytes]]:
        """Verifies every line, and yields with its number each in which `search` finds something."""
        for first, segment, lines in self._verified():
            if search(segment):
                yield from ((seq, line) for seq, line in enumerate(lines, first) if search(line))

    def _verified(self) -> Iterator[tuple[int, bytes, list[bytes]]]:
        last = Head(0, chain.GENESIS)
        for first in range(1, self.head.seq + 1, SEGMENT_EVENTS):
            path = segment_path(first)
            segment = self._unwritten.get(path) or self._tree.read_unchecked(path) or b""
            lines = list(chain.verified(BytesIO(segment), path, last.hash, first))
            if len(lines) < min(SEGMENT_EVENTS, self.head.seq - first + 1):
                raise chain.broken(path, first + len(lines), "is missing")
            last = Head(last.seq + len(lines), chain.hash_of(lines[-1]))
            yield first, segment, lines
        if last != self.head:
            raise chain.broken(segment_path(last.seq), last.seq, f"is not the last event that {HEAD} names")

    def newest_first(self, containing: bytes) -> Iterator[Event]:
        """For finding recent things at a cost that does not grow with the log. Does not verify the chain."""
        for first in reversed(range(1, self.head.seq + 1, SEGMENT_EVENTS)):
            for line in reversed(self._segment(segment_path(first)).splitlines()):
                if containing in line:
                    yield parse_line(line)

    def _segment(self, path: str) -> bytes:
        return self._unwritten.get(path) or self._tree.read(path) or b""


def parse_line(line: bytes) -> Event:
    try:
        # Not model_validate_json, whose wrapper takes a tenth of a replay's time.
        event: Event = Event.__pydantic_validator__.validate_json(line)
        if event.version.major == MAJOR:
            return event
    except ValueError:
        pass  # The slower way below takes lone surrogates too, and says what is wrong.
    with storage_errors("read an event of the log"):
        return parse_event(json.loads(line))


def segment_path(seq: int) -> str:
    segment = (seq - 1) // SEGMENT_EVENTS
    return f"log/{segment // FOLDER_SEGMENTS:04}/{segment * SEGMENT_EVENTS + 1:09}.jsonl"
