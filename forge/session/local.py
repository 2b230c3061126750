"""Sessions in this process. It owns one only while there is work, so any number of processes can share a workspace."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from itertools import islice
from weakref import WeakValueDictionary

from forge.protocol.errors import Code, ForgeError, concerning
from forge.protocol.events import Event
from forge.protocol.session_commands import Command, CreateSession, Receipt
from forge.protocol.session_state import Snapshot
from forge.session import decisions, doorway
from forge.session.client import ForgeClient
from forge.session.folder import SessionFolder, session_ids
from forge.session.home import Adapters, Home
from forge.session.journal import Journal
from forge.session.owner import Owner
from forge.store.events import parse_line
from forge.store.logfile import Position

POLL_SECONDS = 0.03
PROBE_SECONDS = 0.5
_PAGE = 256


class LocalForgeClient(ForgeClient):
    """For use on one event loop. Closing it fails the Turns that it runs, except those that wait for a person."""

    def __init__(self, root: str | os.PathLike[str] = ".", adapters: Adapters | None = None) -> None:
        self.home = Home(root, adapters or Adapters())
        self._owners: dict[str, Owner] = {}
        self._bells: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._failures: dict[str, ForgeError] = {}
        self._is_closing = False

    async def execute(self, command: Command) -> Receipt:
        with concerning(command.session_id):
            return await self._deliver(command)

    async def get_snapshot(self, session_id: str) -> Snapshot:
        with concerning(session_id):
            return await self._snapshot(session_id)

    async def subscribe(self, session_id: str, after_seq: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        now, folder = await self.get_snapshot(session_id), self.home.folder(session_id)
        if not 0 <= after_seq <= now.seq:
            message = f"Session {session_id} has {now.seq:,} events, so there is no event {after_seq}."
            hint = "Give 0, or the last seq that you have seen."
            raise ForgeError(Code.VALIDATION, message, hint=hint, session_id=session_id)
        at, bell = folder.log.position(after_seq), self._bells.setdefault(session_id, asyncio.Event())
        follow, quiet_since, recovered_at = follow and now.state != "closed", time.monotonic(), None
        while True:
            durable = await self._durable(folder, at)
            if lines := list(islice(folder.log.lines(at, durable), _PAGE)) if durable > at.offset else []:
                for line in lines:
                    at = at.after(line)
                    yield (event := parse_line(line))
                    if event.kind == "session.closed":
                        return
                quiet_since = time.monotonic()
                await asyncio.sleep(0)
            elif not follow:
                return
            elif session_id in self._owners:
                await bell.wait()
            elif recovered_at != at and time.monotonic() - quiet_since > PROBE_SECONDS:
                quiet_since = time.monotonic()
                recovered_at = at if await self._recover(folder) else None
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(bell.wait(), POLL_SECONDS)

    async def list_sessions(self) -> list[Snapshot]:
        found = []
        for session_id in session_ids(self.home.sessions):
            # One damaged Session must not hide the others. `forge verify` names it.
            with suppress(ForgeError):
                found.append(await self.get_snapshot(session_id))
            await asyncio.sleep(0)  # thousands must not hold up a server's other requests
        return sorted(found, key=lambda one: one.session.created_at, reverse=True)

    async def read_artifact(self, session_id: str, hash: str) -> bytes:
        return await asyncio.to_thread(self.home.folder(session_id).artifact, hash)

    async def wait_idle(self) -> None:
        """Returns when this process runs no Turn."""
        while self._owners:
            await next(iter(self._owners.values())).released.wait()

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*(owner.stop() for owner in list(self._owners.values())))
        self.home.close()

    async def _deliver(self, command: Command) -> Receipt:
        asked, folder = decisions.payload_of(command), self.home.folder(command.session_id)
        is_new = isinstance(asked, CreateSession)
        if is_new:
            self.home.make_room()
        deadline = time.monotonic() + doorway.PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if self._is_closing:
                raise ForgeError(Code.WORKER_LOST, "Forge is shutting down.", hint="Send it again.", retryable=True)
            if owner := self._own(folder, create=is_new):
                if receipt := await owner.handle(command, self._failures.get(folder.session_id)):
                    return receipt
                await owner.released.wait()
            elif receipt := await doorway.forward(folder, command, deadline - time.monotonic()):
                return receipt
            else:
                await asyncio.sleep(0.005)
        message = f"Session {command.session_id} belongs to another process, which does not answer."
        raise ForgeError(Code.CONFLICT, message, hint="Wait for it, or stop that process.", retryable=True)

    async def _snapshot(self, session_id: str) -> Snapshot:
        folder = self.home.folder(session_id)
        if owner := self._owners.get(session_id):
            now = owner.journal.now
            with suppress(ForgeError):
                await owner.journal.flush()
                return now
        if decisions.needs_recovery(folder.snapshot(found := folder.replay())):
            # A full or read-only disk still lets the Session be seen.
            with suppress(ForgeError):
                found = folder.replay() if await self._recover(folder) else found
        if not found.is_known_synced:
            await asyncio.to_thread(folder.sync)
        return folder.snapshot(found)

    def _own(self, folder: SessionFolder, *, create: bool = False) -> Owner | None:
        """The caller must hand a new Owner something at once, since only that leads to its release."""
        name = folder.session_id
        if name not in self._owners:
            if (journal := Journal.take(folder, self.home.redactor(), self.home.adapters.clock, create=create)) is None:
                return None
            self._owners[name] = Owner(self.home, journal, lambda: self._changed(name))
        return self._owners[name]

    def _changed(self, session_id: str) -> None:
        if (owner := self._owners[session_id]).released.is_set():
            del self._owners[session_id]
            self._failures.pop(session_id, None)
            if owner.journal.failure:
                self._failures[session_id] = owner.journal.failure
        if bell := self._bells.get(session_id):
            bell.set()
            bell.clear()

    async def _recover(self, folder: SessionFolder) -> bool:
        """False if the Session has an owner in another process."""
        if folder.session_id not in self._owners and folder.has_owner():
            return False
        if not decisions.needs_recovery(folder.snapshot(folder.replay())):
            return True
        if not self._is_closing and (owner := self._own(folder)):
            await owner.handle(None, self._failures.get(folder.session_id))
            return True
        return False

    async def _durable(self, folder: SessionFolder, at: Position) -> int:
        """How much of the log may be shown."""
        if folder.session_id not in self._owners and folder.log.path.stat().st_size > at.offset:
            size = await asyncio.to_thread(folder.sync)
            if folder.session_id not in self._owners:
                return size
        owner = self._owners.get(folder.session_id)
        return owner.journal.durable.offset if owner else at.offset
