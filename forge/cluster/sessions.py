"""A workspace's Sessions as an actor, and the client for it. Neither keeps anything that the logs do not."""

import asyncio
import socket
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from forge.cluster import names
from forge.cluster.node import Node
from forge.cluster.peer import Frame, Line, Lost, answer
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event, parse_event
from forge.protocol.session_commands import Command, Receipt
from forge.protocol.session_state import Snapshot
from forge.session.client import ForgeClient
from forge.session.decisions import parse_command

PAGE = 256


class SessionActor:
    def __init__(self, client: ForgeClient) -> None:
        self.facts: dict[str, Any] = {}
        self._client = client

    async def converse(self, connection: socket.socket) -> None:
        verbs = (self.execute, self.snapshot, self.sessions, self.artifact, self.events)
        await answer(connection, {verb.__name__: verb for verb in verbs})

    async def execute(self, command: Frame) -> Frame:
        # A caller that leaves must not leave a command half done.
        return (await asyncio.shield(self._client.execute(parse_command(command)))).to_json()

    async def snapshot(self, session_id: str) -> Frame:
        return (await self._client.get_snapshot(session_id)).to_json()

    async def sessions(self) -> list[Frame]:
        return [snapshot.to_json() for snapshot in await self._client.list_sessions()]

    async def artifact(self, session_id: str, hash: str) -> str:
        return b64encode(await self._client.read_artifact(session_id, hash)).decode()

    async def events(self, session_id: str, after_seq: int, follow: bool) -> list[Frame]:
        """The next page, which is empty only at the end. With `follow` it waits for one."""
        page = await self._page(session_id, after_seq, PAGE, follow=False)
        return page if page or not follow else await self._page(session_id, after_seq, 1, follow=True)

    async def _page(self, session_id: str, after_seq: int, most: int, *, follow: bool) -> list[Frame]:
        page = []
        async with aclosing(self._client.subscribe(session_id, after_seq, follow=follow)) as events:
            async for event in events:
                page.append(event.to_json())
                if len(page) == most:
                    break
        return page


class ActorForgeClient(ForgeClient):
    """For use on one event loop. Closing it leaves Turns running."""

    def __init__(self, cluster: str | Node, workspace: str | None = None, *, patience: float = 30) -> None:
        """`cluster` is any node's address. `patience` is the seconds for which the workspace's node may be away."""
        self._cluster, self._workspace, self._patience = cluster, workspace, patience
        self._own: Node | None = None
        self._line: Line | None = None
        self._joining = asyncio.Lock()
        self._is_closed = False

    async def execute(self, command: Command) -> Receipt:
        return Receipt.model_validate(await self._call("execute", command=command.to_json()))

    async def get_snapshot(self, session_id: str) -> Snapshot:
        return Snapshot.model_validate(await self._call("snapshot", session_id=session_id))

    async def list_sessions(self) -> list[Snapshot]:
        return list(map(Snapshot.model_validate, await self._call("sessions")))

    async def read_artifact(self, session_id: str, hash: str) -> bytes:
        return b64decode(await self._call("artifact", session_id=session_id, hash=hash))

    async def subscribe(self, session_id: str, after_seq: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        while page := await self._call("events", session_id=session_id, after_seq=after_seq, follow=follow):
            for event in map(parse_event, page):
                after_seq = event.seq
                yield event

    async def close(self) -> None:
        self._is_closed = True
        async with self._joining:
            if self._line:
                await self._line.close()
            if self._own:
                await asyncio.to_thread(self._own.close)

    async def _call(self, op: str, **arguments: Any) -> Any:
        """Every call is safe to send again: a command has its id, and the others only read."""
        deadline = None
        while True:
            try:
                return await (await self._join()).call(op, **arguments)
            except ForgeError as error:
                # Whoever has only just joined knows what there is, so a wrong address or name is not waited for.
                is_new = self._line is None and isinstance(self._cluster, str)
                if is_new or not (error.code is Code.WORKER_LOST and error.retryable):
                    raise
                # A wait for events may be lost many times, and each loss gets the whole patience.
                if deadline is None or (op == "events" and isinstance(error, Lost)):
                    deadline = time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(0.1)

    async def _join(self) -> Line:
        def join() -> tuple[Node, str]:
            if isinstance(node := self._own or self._cluster, str):
                node = self._own = Node(node)
            return node, node.resolve(names.sessions(self._workspace or names.only_workspace(node))).name

        async with self._joining:
            if self._is_closed:
                raise ForgeError(Code.CANCELLED, "The client was closed.")
            self._line = self._line or Line(*await asyncio.to_thread(join))
            return self._line
