"""The process that runs Pulsing, and the only module that imports it.

Pulsing can crash an interpreter as it exits, so it gets one of its own, which ends in `os._exit` when its parent goes.
The parent passes a new socket for each request, writes a line of JSON on it and reads one back. After that:

    open   the socket is a conversation with a named actor: bytes in order, both ways, until either end closes
    spawn  a socket arrives on it for each conversation that someone opens, which the parent takes up by writing
           one byte; closing it stops the actor

A conversation goes to the actor in asks, and comes back in a stream, so a caller need not be reachable.
"""

import asyncio
import io
import json
import os
import pickle
import socket
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from itertools import compress
from secrets import token_hex
from typing import Any, NoReturn

from pulsing.core import ActorSystem, Message, StreamMessage, SystemConfig

CHUNK = 2**18
HELLO_SECONDS = 5
JOIN_SECONDS = 8
SUSPICION_SECONDS = 20
# Each greeting tells a newcomer of ten members, picked at random from among the living and the dead.
GREETINGS = 20
# Pulsing ends a stream after 300 s, without a word.
STREAM_SECONDS = 120
# Pulsing fails an ask when its few connections to a node are all busy.
ASKS_AT_ONCE = 4

_tasks: set[asyncio.Task[None]] = set()


class Door:
    """The Pulsing actor behind a name. Its `receive` is serial, so it never waits for a conversation."""

    def __init__(self, arrivals: socket.socket, facts: dict[str, Any]) -> None:
        self._arrivals, self._facts = arrivals, json.dumps(facts).encode()
        self._guests: dict[str, Guest] = {}

    async def receive(self, message: Any) -> Any:
        if message.msg_type == "hello":
            return Message("facts", self._facts)
        head, _, data = message.payload.partition(b"\n")
        name, number = json.loads(head)
        if message.msg_type == "open" and name not in self._guests:
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(self._arrivals, [b"."], [theirs.fileno()])
            self._guests[name] = Guest(*await asyncio.open_connection(sock=ours), lease=number)
            _start(self._host(name))
        if (guest := self._guests.get(name)) is None:
            return Message("", b"gone")
        match message.msg_type:
            case "listen":
                stream, writer = StreamMessage.create("bytes", 4)
                guest.streams.put_nowait(writer)
                return stream
            case "say":
                return Message("", guest.hear(number, data))
            case "leave":
                guest.lease.reschedule(0)
        return Message("", b"taken")

    async def _host(self, name: str) -> None:
        try:
            with suppress(TimeoutError, RuntimeError, OSError):
                await self._guests[name].serve()
        finally:
            self._guests.pop(name).writer.close()


class Guest:
    """The actor's end of a conversation. It lasts for as long as the caller renews its lease."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, lease: float) -> None:
        self.reader, self.writer, self._seconds = reader, writer, lease
        self.lease = asyncio.timeout(lease)
        self.streams = asyncio.Queue[Any]()
        self._heard = 0

    def hear(self, number: int, data: bytes) -> bytes:
        if self.lease.expired():
            return b"gone"
        self.lease.reschedule(asyncio.get_running_loop().time() + self._seconds)
        if self.writer.transport.get_write_buffer_size() > 4 * CHUNK:
            return b"full"
        # Pulsing may send an ask twice.
        if number > self._heard and not self.writer.is_closing():
            self._heard = number
            self.writer.write(data)
        return b"taken"

    async def serve(self) -> None:
        async with self.lease:
            stream, began = await self.streams.get(), time.monotonic()
            try:
                # This process lives on when its parent is suspended, and must not keep a caller waiting for that one.
                await asyncio.wait_for(self.reader.read(1), self._seconds)
                async for data in _chunks(self.reader, self._seconds):
                    await stream.write(data)
                    if time.monotonic() - began > min(3 * self._seconds, STREAM_SECONDS):
                        await stream.write("again")
                        await stream.close()
                        stream, began = await self.streams.get(), time.monotonic()
            finally:
                await stream.close()


class Bridge:
    def __init__(self) -> None:
        self._system: Any = None
        self._references: dict[tuple[str, str], Any] = {}
        self._room: dict[str, asyncio.Semaphore] = {}

    async def answer(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)

        def reply(value: object) -> None:
            writer.write(json.dumps({"value": value}).encode() + b"\n")

        try:
            match request := json.loads(await reader.readline()):
                case {"op": "start"}:
                    reply(await self._join(request["listen"], request["seeds"], request["passphrase"]))
                case {"op": "names"}:
                    reply(await self._names())
                case {"op": "hello"}:
                    hello = self._ask(await self._actor(request), "hello")
                    reply(json.loads((await asyncio.wait_for(hello, HELLO_SECONDS)).payload))
                case {"op": "spawn", "name": name}:
                    await self._system.spawn(Door(connection, request["facts"]), name=name, public=True)
                    reply(None)
                    await reader.read()
                    await self._system.stop(name)
                case {"op": "open", "lease": lease}:
                    actor, name = await self._actor(request), token_hex(10)
                    await asyncio.wait_for(self._ask(actor, "open", name, lease), lease)
                    reply(None)
                    with suppress(Exception):
                        await self._converse(actor, name, lease, reader, writer)
        except Exception as error:
            writer.write(json.dumps({"error": _words(error)}).encode() + b"\n")
        finally:
            writer.close()

    async def _join(self, listen: str, seeds: list[str], passphrase: str) -> str | None:
        """Its address, or None if no seed let it in."""
        listening = await asyncio.gather(*map(_is_listening, seeds))
        config = SystemConfig.with_addr(listen).with_seeds([*compress(seeds, listening)] * GREETINGS)
        config = config.with_passphrase(passphrase)
        if not config.is_tls_enabled():
            raise RuntimeError("this build of Pulsing has no TLS")
        try:
            self._system = await asyncio.wait_for(ActorSystem.create(config, asyncio.get_running_loop()), JOIN_SECONDS)
        except TimeoutError:
            return None
        if seeds and len(await self._system.members()) < 2:
            return None
        _send_at_once()
        return str(self._system.addr)

    async def _names(self) -> dict[str, Any]:
        members = {member["node_id"]: member for member in await self._system.members()}
        named = await self._system.all_named_actors()
        return {"members": members, "names": {found["path"]: found["instances"] for found in named}}

    async def _actor(self, request: dict[str, Any]) -> tuple[Any, str]:
        """A reference is bound to an address, so one that is kept works whatever gossip says later."""
        name, node, address = request["name"], request["node"], request["address"]
        deadline = time.monotonic() + SUSPICION_SECONDS
        while (reference := self._references.get((name, address))) is None:
            try:
                reference = await self._system.resolve(name, node_id=int(node))
            except RuntimeError:
                # Callers that have come and gone slow gossip down, until it suspects a live node for a while.
                heirs = [
                    one for one in await self._system.members() if one["addr"] == address and one["node_id"] != node
                ]
                is_replaced = any(one["status"] == "Alive" for one in heirs)
                if is_replaced or time.monotonic() > deadline or not await _is_listening(address):
                    raise
                await asyncio.sleep(0.25)
            else:
                if reference.is_local():
                    break
                self._references[name, address] = reference
        return reference, address

    async def _ask(
        self, actor: tuple[Any, str], kind: str, name: str = "", number: float = 0, data: bytes = b""
    ) -> Any:
        reference, address = actor
        async with self._room.setdefault(address, asyncio.Semaphore(ASKS_AT_ONCE)):
            return await reference.ask(Message(kind, json.dumps([name, number]).encode() + b"\n" + data))

    async def _converse(
        self, actor: Any, name: str, lease: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def say() -> None:
            number = 0
            async for data in _chunks(reader, lease):
                number += 1
                while True:
                    answer = await asyncio.wait_for(self._ask(actor, "say", name, number, data), lease)
                    if answer.payload != b"full":
                        break
                    await asyncio.sleep(0.02)

        async def listen() -> None:
            while (answer := await asyncio.wait_for(self._ask(actor, "listen", name), lease)).is_stream:
                stream = answer.stream_reader()
                while isinstance(data := await asyncio.wait_for(anext(stream, None), lease), bytes):
                    writer.write(data)
                    await writer.drain()
                if data != "again":
                    return

        halves = [asyncio.create_task(say()), asyncio.create_task(listen())]
        await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        for half in halves:
            half.cancel()
        await asyncio.gather(*halves, return_exceptions=True)
        writer.close()
        await asyncio.wait_for(self._ask(actor, "leave", name), 1)


async def _chunks(reader: asyncio.StreamReader, lease: float) -> AsyncIterator[bytes]:
    """With an empty one whenever there has been nothing to say for a while, which renews the lease."""
    while True:
        try:
            if not (data := await asyncio.wait_for(reader.read(CHUNK), lease / 4)):
                return
        except TimeoutError:
            data = b""
        yield data


async def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), port), HELLO_SECONDS)
    except OSError:
        return False
    writer.close()
    return True


def _send_at_once() -> None:
    """Pulsing leaves Nagle's algorithm on, which adds 40 ms to each item of a stream. Its listener passes this on."""
    for number in os.listdir("/dev/fd"):
        with suppress(OSError):
            found = socket.socket(fileno=int(number))
            try:
                found.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            finally:
                found.detach()


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("Forge takes only plain data from a peer")


def _words(error: Exception) -> str:
    with suppress(ValueError, KeyError):
        return str(json.loads(str(error).removeprefix("__PULSING_ERROR__:"))["message"])
    return str(error) or "no answer in time"


def _start(work: Coroutine[Any, Any, None]) -> None:
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(_tasks.discard)


async def _serve(control: socket.socket) -> NoReturn:
    bridge = Bridge()
    try:
        while passed := (await asyncio.to_thread(socket.recv_fds, control, 1, 1))[1]:
            _start(bridge.answer(socket.socket(fileno=passed[0])))
        # A moment to say goodbye, which spares the others a wait for the lease.
        if _tasks:
            await asyncio.wait(_tasks, timeout=1)
    finally:
        os._exit(0)


if __name__ == "__main__":
    # Pulsing unpickles whatever a peer sends, which would let any node run code here, outside every sandbox.
    vars(pickle)["loads"] = lambda data: _PlainData(io.BytesIO(data)).load()
    asyncio.run(_serve(socket.socket(fileno=sys.stdin.fileno())))
