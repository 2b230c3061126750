"""The writing end of a Session: numbers events, applies them, and puts them on the disk in groups."""

import asyncio
import fcntl
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self
from weakref import WeakSet

from pydantic_core import to_json

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import CURRENT, Event, new_id, timestamp
from forge.protocol.session_commands import Command
from forge.protocol.session_state import Snapshot
from forge.session.folder import SessionFolder, no_session
from forge.session.redaction import MARK, Redactor
from forge.session.reducer import State, reduce
from forge.store.disk import make_folders, sync_folder
from forge.store.logfile import Appender, Position, appending

LARGE = 2**16
PREVIEW = 2000
SNAPSHOT_EVERY = 5000
QUICK_SECONDS = 0.02
_BULKY = ("instructions", "input", "message", "arguments", "content", "structured", "images", "output", "settings")
_OPENING = b'{"protocol":"forge.event","version":{"major":%d,"minor":%d},' % (CURRENT.major, CURRENT.minor)
_ENVELOPE = _OPENING + b'"event_id":"%020x","seq":%d,"occurred_at":"%s",%s,"payload":%s,"redaction":{"class":"%s"}}'
_MARK = MARK.encode()
# Threads of their own, so that slow work elsewhere never delays an acknowledgement.
_writers = ThreadPoolExecutor(16, "forge-log")
_open: WeakSet[Journal] = WeakSet()


class Journal:
    """Holds the Session's lock, which the kernel gives up when this process dies. For use on one event loop."""

    def __init__(self, folder: SessionFolder, descriptor: int, redactor: Redactor, clock: Callable[[], datetime]):
        self.folder, self.redactor, self.clock = folder, redactor, clock
        self.replayed = folder.replay()
        self._descriptor = descriptor
        self._appender = Appender(folder.log.path, descriptor, self.replayed.end)
        # A killed writer's last lines may be in the page cache alone.
        if not self.replayed.is_known_synced:
            with appending(folder.log.path):
                os.fsync(descriptor)
        self.durable = self.replayed.end
        self.failure: ForgeError | None = None
        self.on_commit: Callable[[], object] = lambda: None
        """Called when `durable` or `failure` has changed."""
        self._artifacts: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._is_writing = self._is_scheduled = False
        self._committed = asyncio.Event()
        self._cause: str | None = None
        # An event's id must be unique but need not be secret, so it is not worth a system call.
        self._random_bits = random.Random().getrandbits
        self._delta_ids: dict[str, bytes] = {}
        self._stamp: tuple[datetime, datetime, bytes] | None = None
        self._is_disk_quick = True
        _open.add(self)

    @classmethod
    def take(
        cls, folder: SessionFolder, redactor: Redactor, clock: Callable[[], datetime], *, create: bool = False
    ) -> Self | None:
        """None if the Session has an owner."""
        if not (create or folder.log.path.exists()):
            raise no_session(folder.session_id)
        with appending(folder.log.path):
            if create:
                make_folders(folder.path.parent)
                # Artifacts and the snapshot are as private as the log.
                folder.path.mkdir(0o700, exist_ok=True)
                sync_folder(folder.path.parent)
            descriptor = os.open(folder.log.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return cls(folder, descriptor, redactor, clock)
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise

    @property
    def now(self) -> Snapshot:
        """Includes what is not on the disk yet, so it is for decisions and never for clients."""
        self.replayed.end = self._appender.end
        return self.folder.snapshot(self.replayed)

    def earlier(self, command_id: str) -> Event | None:
        """The first event of a command that has been carried out. Call it with nothing left to flush."""
        events = map(self.folder.log.ending_at, self.replayed.offsets_of(command_id))
        return next((event for event in events if event and event.command_id == command_id), None)

    def record(self, kind: str, payload: dict[str, Any], command: Command | None = None) -> Event:
        """Takes effect at once, and reaches the disk soon. Returns the event, redacted but with nothing moved out."""
        # An edit would spoil an image.
        whole = {name: one if name == "images" else self.redactor.value(one) for name, one in payload.items()}
        # Read back from its bytes, so that the state here is exactly the one that a replay finds.
        event = Event.model_validate_json(line := self._line(self._ids(kind, command), self._slimmed(whole)))
        self.replayed.state = reduce(self.replayed.state, event)
        self._stage(line)
        self._cause, self._delta_ids = event.event_id, {}
        if command and "command_digest" in payload:
            self.replayed.note(command.command_id, self._appender.end.offset)
        return event.model_copy(update={"payload": whole}) if "artifacts" in event.payload else event

    def record_delta(self, kind: str, payload: dict[str, str]) -> None:
        """Most events are these. One changes no state, and has been redacted as part of its stream."""
        if (ids := self._delta_ids.get(kind)) is None:
            ids = self._delta_ids[kind] = self._ids(kind, None)
        self._stage(self._line(ids, payload))

    async def flush(self) -> None:
        """Returns once all that has been recorded so far is on the disk."""
        wanted = self._appender.seq
        self._commit(is_awaited=True)
        while self.durable.seq < wanted:
            if self.failure:
                raise ForgeError.from_json(self.failure.to_json())
            await self._committed.wait()

    async def drain(self) -> None:
        while not self.failure and self.durable.seq < self._appender.seq:
            await self._committed.wait()

    def close(self) -> None:
        """Only after `drain`."""
        if not self.failure and self.replayed.state and self.durable.seq > self.replayed.saved_seq:
            self.folder.save(self.replayed.state, self.durable, bytes(self.replayed.commands))
        _open.discard(self)
        # Closing alone would leave the lock with a child that has forked and not yet run its program.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)

    def _ids(self, kind: str, command: Command | None) -> bytes:
        """The fields of the envelope that place an event."""
        fields = {"kind": kind, "session_id": self.folder.session_id, "causation_id": self._cause}
        state = self.replayed.state
        if kind == "turn.started":
            fields["turn_id"] = new_id()
        elif state and (turn := state[1]) and not kind.startswith(("session.", "workspace.restored")):
            fields |= {"turn_id": turn.turn_id, "correlation_id": turn.correlation_id}
        if command:
            fields["command_id"] = fields["causation_id"] = command.command_id
            fields["correlation_id"] = command.correlation_id or command.command_id
        return to_json({name: value for name, value in fields.items() if value is not None})[1:-1]

    def _line(self, ids: bytes, payload: dict[str, Any]) -> bytes:
        """An Event's JSON. Building the model, or spelling each moment anew, would double the cost of a delta."""
        moment, stamp, body = self.clock(), self._stamp, to_json(payload)
        if not (stamp and stamp[0] <= moment < stamp[1]):
            over = moment + timedelta(microseconds=1000 - moment.microsecond % 1000)
            stamp = self._stamp = moment, over, timestamp(moment).encode()
        redaction = b"redacted" if _MARK in body else b"public"
        return _ENVELOPE % (self._random_bits(80), self._appender.seq + 1, stamp[2], ids, body, redaction)

    def _stage(self, line: bytes) -> None:
        self._appender.stage(line)
        if not (self._is_scheduled or self._is_writing or self.failure):
            self._is_scheduled = True
            self._loop.call_soon(self._commit_unasked)

    def _commit_unasked(self) -> None:
        self._is_scheduled = False
        self._commit()

    def _commit(self, *, is_awaited: bool = False) -> None:
        """Callbacks rather than a task, so that no cancellation can leave a write unaccounted for."""
        if self._is_writing or self.failure or self.durable.seq == self._appender.seq:
            return
        self._is_writing, end, replayed, snapshot = True, self._appender.end, self.replayed, None
        if replayed.state and end.seq - replayed.saved_seq >= SNAPSHOT_EVERY:
            snapshot, replayed.saved_seq = (replayed.state, end, bytes(replayed.commands)), end.seq
        data, artifacts, self._artifacts = self._appender.take(), self._artifacts, []

        def on_a_thread() -> None:
            failure = self._write(artifacts, data, snapshot)
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._written, end, failure)

        # The way to a thread and back takes as long as a quick sync, and is worth it only if it spares others a wait.
        if is_awaited and self._is_disk_quick and len(_open) == 1 and not artifacts:
            self._written(end, self._write(artifacts, data, snapshot))
        else:
            _writers.submit(on_a_thread)

    def _write(
        self, artifacts: list[bytes], data: bytes, snapshot: tuple[State, Position, bytes] | None
    ) -> ForgeError | None:
        started = time.monotonic()
        try:
            for artifact in artifacts:
                with appending(self.folder.path / "artifacts"):
                    self.folder.put_artifact(artifact)
            self._appender.write(data)
            if snapshot:
                self.folder.save(*snapshot)
        except Exception as error:
            return error if isinstance(error, ForgeError) else ForgeError(Code.INTERNAL, repr(error))
        self._is_disk_quick = time.monotonic() - started < QUICK_SECONDS
        return None

    def _written(self, end: Position, failure: ForgeError | None) -> None:
        self._is_writing, self.failure, self.durable = False, failure, self.durable if failure else end
        self._commit()
        self._committed.set()
        self._committed.clear()
        self.on_commit()

    def _slimmed(self, payload: dict[str, Any]) -> dict[str, Any]:
        artifacts, previews = {}, {}
        for name in payload.keys() & _BULKY:
            is_text = isinstance(value := payload[name], str)
            if len(data := value.encode() if is_text else to_json(value)) > LARGE:
                media_type = "text/plain; charset=utf-8" if is_text else "application/json"
                artifacts[name] = {"hash": digest(data), "size": len(data), "media_type": media_type}
                previews[name] = value[:PREVIEW] if is_text else None
                self._artifacts.append(data)
        return payload | previews | {"artifacts": artifacts} if artifacts else payload
