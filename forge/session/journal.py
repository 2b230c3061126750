"""The writing end of a Session: numbers events, applies them, and puts them on the disk in groups."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, Self

from pydantic_core import to_json

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import CURRENT, Event, new_id, timestamp
from forge.protocol.session_commands import Command
from forge.protocol.session_state import Snapshot
from forge.session.folder import SessionFolder, no_session
from forge.session.redaction import MARK, Redactor
from forge.session.reducer import reduce
from forge.store.disk import make_folders
from forge.store.logfile import Appender, appending

LARGE = 2**16
PREVIEW = 2000
SNAPSHOT_EVERY = 5000
_BULKY = ("instructions", "input", "message", "arguments", "content", "structured", "images", "output")
_DELTAS = ("turn.output_delta", "tool.output_delta")
_PUBLIC, _REDACTED = {"class": "public"}, {"class": "redacted"}
_MARK = MARK.encode()
# Threads of their own, so that slow work elsewhere never delays an acknowledgement.
_writers = ThreadPoolExecutor(16, "forge-log")


class Journal:
    """Holds the Session's lock, which the kernel gives up when this process dies. For use on one event loop."""

    def __init__(self, folder: SessionFolder, descriptor: int, redactor: Redactor, clock: Callable[[], datetime]):
        self.folder, self.redactor, self.clock = folder, redactor, clock
        self.replayed = folder.replay()
        self._descriptor = descriptor
        self._appender = Appender(folder.log.path, descriptor, self.replayed.end)
        # A killed writer's last lines may be in the page cache alone.
        with appending(folder.log.path):
            os.fsync(descriptor)
        self.durable = self.replayed.end
        self.failure: ForgeError | None = None
        self.on_commit: Callable[[], object] = lambda: None
        """Called when `durable` or `failure` has changed."""
        self._artifacts: list[bytes] = []
        self._committing: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()
        self._cause: str | None = None

    @classmethod
    def take(
        cls, folder: SessionFolder, redactor: Redactor, clock: Callable[[], datetime], *, create: bool = False
    ) -> Self | None:
        """None if the Session has an owner."""
        if not (create or folder.log.path.exists()):
            raise no_session(folder.session_id)
        with appending(folder.log.path):
            make_folders(folder.path)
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
        state = self.replayed.state
        turn = state[1] if state and not kind.startswith(("session.", "workspace.restored")) else None
        turn_id, correlation_id = (turn.turn_id, turn.correlation_id) if turn else (None, None)
        # A delta has been redacted as part of its stream.
        whole = payload if kind in _DELTAS else self._redacted(payload)
        event = Event(
            version=CURRENT,
            event_id=new_id(),
            seq=self._appender.end.seq + 1,
            occurred_at=timestamp(self.clock()),
            kind=kind,
            session_id=self.folder.session_id,
            turn_id=new_id() if kind == "turn.started" else turn_id,
            command_id=command.command_id if command else None,
            correlation_id=command.correlation_id or command.command_id if command else correlation_id,
            causation_id=command.command_id if command else self._cause,
            payload=whole if kind in _DELTAS else self._slimmed(whole),
            redaction=_PUBLIC,
        )
        if _MARK in (record := to_json(event, exclude_none=True)):
            event = event.model_copy(update={"redaction": _REDACTED})
            record = to_json(event, exclude_none=True)
        self.replayed.state = reduce(state, event)
        self._appender.stage(record)
        if self._committing is None and self.failure is None:
            self._committing = asyncio.create_task(self._commit())
        if kind in _DELTAS:
            return event
        self._cause = event.event_id
        if command and "command_digest" in payload:
            self.replayed.note(command.command_id, self._appender.end.offset)
        return event.model_copy(update={"payload": whole}) if "artifacts" in event.payload else event

    async def flush(self) -> None:
        """Returns once all that has been recorded so far is on the disk."""
        wanted = self._appender.end.seq
        while self.durable.seq < wanted:
            if self.failure:
                raise ForgeError.from_json(self.failure.to_json())
            await self._committed.wait()

    async def drain(self) -> None:
        while self._committing:
            await self._committed.wait()

    def close(self) -> None:
        """Only after `drain`."""
        if not self.failure and self.replayed.state and self.durable.seq > self.replayed.saved_seq:
            self.folder.save(self.replayed.state, self.durable, bytes(self.replayed.commands))
        # Closing alone would leave the lock with a child that has forked and not yet run its program.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)

    async def _commit(self) -> None:
        loop, replayed = asyncio.get_running_loop(), self.replayed
        while self._committing:
            data, end, artifacts, self._artifacts = self._appender.take(), self._appender.end, self._artifacts, []
            state, is_due = replayed.state, end.seq - replayed.saved_seq >= SNAPSHOT_EVERY
            commands = bytes(replayed.commands) if is_due else b""
            try:
                await loop.run_in_executor(_writers, self._write, artifacts, data)
                self.durable = end
                if is_due and state:
                    self.folder.save(state, end, commands)
                    replayed.saved_seq = end.seq
            except Exception as error:
                self.failure = error if isinstance(error, ForgeError) else ForgeError(Code.INTERNAL, repr(error))
            if self.failure or self.durable.seq == self._appender.end.seq:
                self._committing = None
            self._committed.set()
            self._committed.clear()
            self.on_commit()

    def _write(self, artifacts: list[bytes], data: bytes) -> None:
        for artifact in artifacts:
            with appending(self.folder.path / "artifacts"):
                self.folder.put_artifact(artifact)
        self._appender.write(data)

    def _redacted(self, payload: dict[str, Any]) -> dict[str, Any]:
        # An edit would spoil an image, or break the signature on a reply's thinking, which saw only redacted text.
        fields = {name: one if name == "images" else self.redactor.value(one) for name, one in payload.items()}
        if "message" in payload:
            fields["message"]["opaque"] = payload["message"]["opaque"]
        return fields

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
