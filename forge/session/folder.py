"""One Session on the disk: its log, a snapshot that spares replaying it, and its artifacts."""

import fcntl
import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blake3 import blake3

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.records import Record
from forge.protocol.session_commands import ID_PATTERN
from forge.protocol.session_state import Session, Snapshot, Turn
from forge.session.reducer import State, reduce
from forge.store import chain
from forge.store.disk import make_folders, replace_file
from forge.store.events import parse_line
from forge.store.logfile import START, LogFile, Position

SNAPSHOT_FORMAT = 1
_ENTRY = struct.Struct("<8sQ")


@dataclass
class Replayed:
    """What the log adds up to, as far as `end`."""

    state: State | None = None
    end: Position = START
    commands: bytearray = field(default_factory=bytearray)
    """For each command, a short hash of its id and the offset where its first event ends."""
    saved_seq: int = 0

    @property
    def is_known_synced(self) -> bool:
        """A snapshot is written only of what is on the disk."""
        return self.saved_seq == self.end.seq

    def note(self, command_id: str, offset: int) -> None:
        self.commands += _ENTRY.pack(_key(command_id), offset)

    def offsets_of(self, command_id: str) -> Iterator[int]:
        key, at = _key(command_id), -1
        while (at := self.commands.find(key, at + 1)) >= 0:
            if at % _ENTRY.size == 0:
                yield _ENTRY.unpack_from(self.commands, at)[1]


class _Saved(Record):
    format: int = SNAPSHOT_FORMAT
    end: Position
    session: Session
    turn: Turn | None


class SessionFolder:
    def __init__(self, sessions: Path, session_id: str) -> None:
        if not re.fullmatch(ID_PATTERN, session_id):
            raise no_session(session_id)
        self.session_id = session_id
        self.path = sessions / session_id
        self.log = LogFile(self.path / "log.jsonl")

    def replay(self, *, from_snapshot: bool = True) -> Replayed:
        found = (from_snapshot and self._saved()) or Replayed()
        state, (seq, _, offset), line = found.state, found.end, b""
        for line in self.log.lines(found.end):
            event = parse_line(line)
            seq += 1
            offset += len(line)
            if event.seq != seq:
                raise chain.broken(str(self.log.path), seq, f"is numbered {event.seq}")
            try:
                state = reduce(state, event)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise chain.broken(str(self.log.path), seq, f"has a payload that does not fit: {error!r}") from None
            if event.command_id and "command_digest" in event.payload:
                found.note(event.command_id, offset)
        if line:
            found.state, found.end = state, Position(seq, chain.hash_of(line), offset)
        return found

    def snapshot(self, found: Replayed) -> Snapshot:
        if found.state is None:
            raise no_session(self.session_id)
        return Snapshot(session=found.state[0], turn=found.state[1], seq=found.end.seq)

    def save(self, state: State, end: Position, commands: bytes) -> None:
        """Only once the log is synced as far as `end`. Not synced itself: a damaged snapshot is passed over."""
        body = _Saved(end=end, session=state[0], turn=state[1]).model_dump_json().encode() + b"\n" + commands
        with suppress(OSError):
            (self.path / "snapshot.new").write_bytes(digest(body).encode() + body)
            (self.path / "snapshot.new").replace(self.path / "snapshot")

    def sync(self) -> int:
        """For a reader that is not the writer. Returns how much of the log is now certain to be on the disk."""
        try:
            descriptor = os.open(self.log.path, os.O_RDONLY)
        except FileNotFoundError:
            raise no_session(self.session_id) from None
        try:
            # Not a torn last line, in whose place a new owner may put lines that are not synced yet.
            size = self.log.size()
            os.fsync(descriptor)
            return size
        finally:
            os.close(descriptor)

    def has_owner(self) -> bool:
        """Far cheaper than a replay, for those who watch."""
        with self.log.path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            fcntl.flock(file, fcntl.LOCK_UN)
            return False

    def put_artifact(self, data: bytes) -> None:
        make_folders(self.path / "artifacts")
        replace_file(self.path / "artifacts" / digest(data), data)

    def artifact(self, name: str) -> bytes:
        file = self.path / "artifacts" / name
        if not (re.fullmatch("[0-9a-f]{64}", name) and file.is_file()):
            hint = "Give the whole hash, as an event's `artifacts` has it."
            raise ForgeError(Code.VALIDATION, f"Session {self.session_id} has no artifact '{name}'.", hint=hint)
        if digest(data := file.read_bytes()) != name:
            raise ForgeError(Code.STORAGE_ERROR, f"{file} does not match its hash.", hint="Restore it from a backup.")
        return data

    def whole(self, event: Event) -> Event:
        """With the fields that were moved to artifacts."""
        fields: dict[str, Any] = {}
        for name, artifact in event.payload.get("artifacts", {}).items():
            fields[name] = artifact_value(artifact, self.artifact(artifact["hash"]))
        return event.model_copy(update={"payload": event.payload | fields}) if fields else event

    def verify(self) -> None:
        """Raises at the first damage to the chain, the order of events, an artifact or the snapshot."""
        self._saved()
        self.replay(from_snapshot=False)
        for event in self.log.newest_first(b'"artifacts":{'):
            self.whole(event)

    def _saved(self) -> Replayed | None:
        try:
            data = (self.path / "snapshot").read_bytes()
            if blake3(memoryview(data)[64:]).hexdigest().encode() != data[:64]:
                return None
            split = data.index(b"\n")
            saved = _Saved.model_validate_json(data[64:split])
        except FileNotFoundError, ValueError:
            return None
        if saved.format != SNAPSHOT_FORMAT:
            return None
        last = self.log.ending_at(saved.end.offset)
        if getattr(last, "hash", None) != saved.end.hash:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"{self.log.path} no longer holds event {saved.end.seq} as it was written.",
                hint=f"Restore it from a backup. To go on with what is left, remove {self.path / 'snapshot'}.",
            )
        return Replayed((saved.session, saved.turn), saved.end, bytearray(memoryview(data)[split + 1 :]), saved.end.seq)


def artifact_value(artifact: dict[str, Any], data: bytes) -> Any:
    return json.loads(data) if artifact["media_type"] == "application/json" else data.decode()


def session_ids(sessions: Path) -> list[str]:
    """A creation that was refused leaves an empty log."""
    logs = sessions.glob("*/log.jsonl")
    return [log.parent.name for log in logs if re.fullmatch(ID_PATTERN, log.parent.name) and log.stat().st_size]


def no_session(session_id: str) -> ForgeError:
    return ForgeError(Code.VALIDATION, f"There is no Session '{session_id}'.", hint="See `forge session list`.")


def _key(command_id: str) -> bytes:
    return blake3(command_id.encode()).digest(8)
