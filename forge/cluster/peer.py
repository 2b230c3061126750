"""Calls both ways over one conversation, a line of JSON each. Errors travel as data.

{"id", "op", "with"}  is answered by  {"re", "value"} or {"re", "error"}, unless  {"cancel"}  comes first
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from forge.cluster.node import Instance, Node, in_background
from forge.protocol.errors import Code, ForgeError, as_error

MAX_FRAME = 128 * 2**20

type Frame = dict[str, Any]
type Handlers = Mapping[str, Callable[..., Awaitable[Any]]]


class Lost(ForgeError):
    def __init__(self, who: str) -> None:
        hint = "Check it with `forge cluster status`."
        super().__init__(Code.WORKER_LOST, f"Lost touch with {who}.", hint=hint, retryable=True, origin="cluster")


def line_of(frame: Frame) -> bytes:
    """The sender refuses a long one, since the other end could only hang up on it."""
    if len(data := json.dumps(frame).encode()) >= MAX_FRAME:
        message = f"A message between nodes may have at most {MAX_FRAME >> 20} MiB."
        raise ForgeError(Code.VALIDATION, message, hint="Send less at a time.")
    return data + b"\n"


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, connection: socket.socket) -> Channel:
        return cls(*await asyncio.open_connection(sock=connection, limit=MAX_FRAME))

    def post(self, frame: Frame) -> None:
        line = line_of(frame)
        if not self._writer.is_closing():
            self._writer.write(line)

    async def send(self, frame: Frame) -> None:
        """If the other end has gone, the reader hears so; nothing is raised."""
        self.post(frame)
        with suppress(OSError):
            await self._writer.drain()

    async def frames(self) -> AsyncIterator[Frame]:
        with suppress(OSError, ValueError):  # a lost conversation may leave half a line
            while line := await self._reader.readline():
                yield json.loads(line)

    def close(self) -> None:
        self._writer.transport.abort()


class Peer:
    def __init__(self, channel: Channel, who: str, handlers: Handlers = frozendict()) -> None:
        self.who, self._handlers = who, handlers
        self._channel, self._numbers = channel, count()
        self._waiting: dict[int, asyncio.Future[Frame | None]] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}
        self._reading = asyncio.create_task(self._read())
        self.lost = asyncio.Event()

    @classmethod
    async def reach(cls, node: Node, actor: str | Instance, handlers: Handlers = frozendict()) -> Peer:
        opening = in_background(node.open, actor)
        try:
            connection = await asyncio.wrap_future(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(
                lambda late: None if late.cancelled() or late.exception() else late.result().close()
            )
            raise
        who = actor if isinstance(actor, str) else f"the node at {actor.address}"
        return cls(await Channel.over(connection), who, handlers)

    async def call(self, op: str, /, **arguments: Any) -> Any:
        if self.lost.is_set():
            raise Lost(self.who)
        number = next(self._numbers)
        self._waiting[number] = answered = asyncio.get_running_loop().create_future()
        try:
            await self._channel.send({"id": number, "op": op, "with": arguments})
            answer = await answered
        except asyncio.CancelledError:
            self._channel.post({"cancel": number})
            raise
        finally:
            del self._waiting[number]
        if answer is None:
            raise Lost(self.who)
        if "error" in answer:
            raise ForgeError.from_json(answer["error"])
        return answer["value"]

    async def close(self) -> None:
        """Returns once the calls that it was answering have stopped."""
        self._channel.close()
        await asyncio.shield(self._reading)

    async def _read(self) -> None:
        try:
            async for frame in self._channel.frames():
                if "op" in frame:
                    self._take(frame)
                elif task := self._answering.get(frame.get("cancel", -1)):
                    task.cancel()
                elif (waiting := self._waiting.get(frame.get("re", -1))) and not waiting.done():
                    waiting.set_result(frame)
        finally:
            self.lost.set()
            self._channel.close()
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_result(None)
            for task in self._answering.values():
                task.cancel()
            await asyncio.gather(*self._answering.values(), return_exceptions=True)

    def _take(self, frame: Frame) -> None:
        number = frame["id"]
        self._answering[number] = task = asyncio.create_task(self._answer(number, frame["op"], frame["with"]))
        task.add_done_callback(lambda _: self._answering.pop(number, None))

    async def _answer(self, number: int, op: str, arguments: Frame) -> None:
        try:
            if op not in self._handlers:
                raise ForgeError(
                    Code.UNSUPPORTED_VERSION, f"The other end does not know '{op}'.", hint="Upgrade Forge."
                )
            await self._channel.send({"re": number, "value": await self._handlers[op](**arguments)})
        except Exception as error:
            self._refuse(number, as_error(error))

    def _refuse(self, number: int, error: ForgeError) -> None:
        try:
            self._channel.post({"re": number, "error": error.to_json()})
        except ForgeError as too_long:  # an error may quote what it was sent, and the caller still needs an answer
            self._channel.post({"re": number, "error": too_long.to_json()})


async def answer(connection: socket.socket, handlers: Handlers) -> None:
    """An actor's end, until the caller has gone."""
    peer = Peer(await Channel.over(connection), "the caller", handlers)
    try:
        await peer.lost.wait()
    finally:
        await peer.close()


class Line:
    """A caller's way to a named actor: opened on first use, and again after a loss."""

    def __init__(self, node: Node, name: str) -> None:
        self._node, self._name = node, name
        self._peer: Peer | None = None
        self._opening = asyncio.Lock()

    async def call(self, op: str, /, **arguments: Any) -> Any:
        """Raises Lost if the call may have arrived, and another ForgeError if the actor cannot be reached."""
        async with self._opening:
            if self._peer is None or self._peer.lost.is_set():
                self._peer = await Peer.reach(self._node, self._name)
            peer = self._peer
        return await peer.call(op, **arguments)

    async def close(self) -> None:
        if self._peer:
            await self._peer.close()
