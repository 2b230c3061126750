"""A member of a cluster: it finds named actors, talks to them, and hosts some."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, Self

import forge
from forge.cluster import settings
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import require_format

FORMAT = 1
RESOLVE_SECONDS = 3.0
_INHERITED = ("PYTHONPATH", "PYTHONUSERBASE", "HOME", "LD_LIBRARY_PATH", "RUST_LOG")


class Actor(Protocol):
    facts: dict[str, Any]
    """What it tells whoever asks."""

    async def converse(self, connection: socket.socket) -> None:
        """Serves one caller, until it leaves or its lease runs out. Both read as the end of the stream."""


class Instance(NamedTuple):
    """A named actor on one node."""

    name: str
    node: str
    address: str


class Node:
    """Joins through any of `join`, or founds a cluster. Its methods wait, and may be called from any thread."""

    def __init__(self, join: str | Sequence[str] = (), *, listen: str | None = None, passphrase: str | None = None):
        settings.require_pulsing()
        secret, self.lease = settings.passphrase(passphrase), settings.lease()
        seeds = [settings.address(seed) for seed in ([join] if isinstance(join, str) else join)]
        listen = settings.address(listen or (settings.facing(seeds[0]) if seeds else "127.0.0.1:0"))
        self._passing = threading.Lock()
        self._control, theirs = socket.socketpair()
        with theirs:
            self._bridge = subprocess.Popen(
                [sys.executable, "-P", "-m", "forge.cluster.bridge"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=None if os.environ.get("FORGE_DEBUG") else subprocess.DEVNULL,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
        try:
            self.address = self._start(listen, seeds, secret)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._passing:
            self._control.close()
        try:
            self._bridge.wait(3)
        except subprocess.TimeoutExpired:
            self._bridge.kill()
            self._bridge.wait()

    def instances(self, prefix: str = "") -> list[Instance]:
        """As gossip has it now, so one that has just died is among them, and one that has just started may not be."""
        return self._instances(prefix)[0]

    def survey(self, prefix: str = "") -> dict[Instance, dict[str, Any] | None]:
        """Each one's facts, or None if it does not answer."""
        deadline = time.monotonic() + RESOLVE_SECONDS
        while True:
            found, is_whole = self._instances(prefix)
            if is_whole or time.monotonic() > deadline:
                return dict(sorted(self._greet(found), key=lambda pair: pair[0]))
            time.sleep(0.05)

    def resolve(self, name: str, seconds: float = RESOLVE_SECONDS) -> Instance:
        """The first instance of `name` that answers."""
        deadline = time.monotonic() + seconds
        while True:
            for instance, facts in self._greet(one for one in self.instances(name) if one.name == name):
                if facts is not None:
                    require_format(f"The actor {name}", facts["format"], FORMAT)
                    return instance
            if time.monotonic() >= deadline:
                others = {one.name for one in self.instances(f"{name.partition('/')[0]}/")} - {name}
                hint = suggest(name, sorted(others)) if others else "See `forge cluster status`."
                raise ForgeError(Code.WORKER_LOST, f"No actor named {name} answers.", hint=hint, retryable=True)
            time.sleep(0.1)

    def open(self, actor: str | Instance) -> socket.socket:
        """A conversation, which is the caller's to close."""
        found = self.resolve(actor) if isinstance(actor, str) else actor
        place = f"{found.name} at {found.address}"
        return self._request(place, op="open", lease=self.lease, **found._asdict())[0]

    @asynccontextmanager
    async def hosting(self, name: str, actor: Actor, *, alone: bool = True) -> AsyncIterator[None]:
        """With `alone`, it is a conflict if an actor of that name answers already."""
        if alone and (rivals := await asyncio.to_thread(self._answering, name)):
            message = f"{name} is taken by the node at {rivals[0].address}."
            raise ForgeError(Code.CONFLICT, message, hint="Stop that one, or choose another name.")
        facts = {"format": FORMAT, "forge": forge.__version__, **actor.facts}
        arrivals, _ = await asyncio.to_thread(self._request, name, op="spawn", name=name, facts=facts)
        loop, talks = asyncio.get_running_loop(), set[asyncio.Task[None]]()

        def admit() -> None:
            if not (passed := socket.recv_fds(arrivals, 1, 1)[1]):
                loop.remove_reader(arrivals)
                return
            os.set_inheritable(passed[0], False)
            connection = socket.socket(fileno=passed[0])
            try:
                connection.send(b".")
            except OSError:  # the caller has given up, so what it asked for is not done
                connection.close()
                return
            talks.add(talk := asyncio.create_task(actor.converse(connection)))
            talk.add_done_callback(talks.discard)
            talk.add_done_callback(lambda _: connection.close())

        with arrivals:
            loop.add_reader(arrivals, admit)
            try:
                yield
            finally:
                loop.remove_reader(arrivals)
                for talk in talks:
                    talk.cancel()
                await asyncio.gather(*talks, return_exceptions=True)

    async def watch(self) -> ForgeError:
        """Returns only if Pulsing's process dies."""
        while self._bridge.poll() is None:
            await asyncio.sleep(0.5)
        message = f"Pulsing's process ended with status {self._bridge.returncode}."
        return ForgeError(Code.WORKER_LOST, message, hint="Start the node again. FORGE_DEBUG=1 shows Pulsing's words.")

    def _start(self, listen: str, seeds: list[str], secret: str) -> str:
        try:
            own = self._ask(f"Listening at {listen}", op="start", listen=listen, seeds=seeds, passphrase=secret)
        except ForgeError as error:
            error.hint = "Choose a free port, and an address of this machine."
            raise
        if own is None:
            raise settings.unreachable(" or ".join(seeds))
        return str(own)

    def _instances(self, prefix: str) -> tuple[list[Instance], bool]:
        """And whether that is all: a newcomer learns every name at once, and the nodes' addresses ten at a time."""
        known = self._ask("Pulsing", op="names")
        members, names = known["members"], known["names"]
        pairs = [(name, node) for name in names if name.startswith(prefix) for node in names[name]]
        pairs = [(name, node) for name, node in pairs if not name.startswith("system/")]
        found = [Instance(name, node, members[node]["addr"]) for name, node in pairs if node in members]
        # Pulsing delivers by address, so a node that was restarted also answers for the one before it.
        found.sort(key=lambda one: members[one.node]["status"] == "Alive")
        return list({(one.name, one.address): one for one in found}.values()), len(found) == len(pairs)

    def _answering(self, name: str) -> list[Instance]:
        return [one for one, facts in self.survey(name).items() if facts and one.name == name]

    def _greet(self, instances: Iterable[Instance]) -> Iterable[tuple[Instance, dict[str, Any] | None]]:
        """All at once, and in the order that they answer, so that a dead one holds up no other."""
        answers = SimpleQueue[tuple[Instance, dict[str, Any] | None]]()

        def greet(one: Instance) -> None:
            facts = None
            with suppress(ForgeError):
                facts = self._ask(one.name, op="hello", **one._asdict())
            answers.put((one, facts))

        asked = [in_background(greet, one) for one in instances]
        return (answers.get() for _ in asked)

    def _ask(self, what: str, **request: Any) -> Any:
        connection, value = self._request(what, **request)
        connection.close()
        return value

    def _request(self, what: str, **request: Any) -> tuple[socket.socket, Any]:
        ours, theirs = socket.socketpair()
        try:
            with theirs, self._passing:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            ours.sendall(json.dumps(request).encode() + b"\n")
            # Unbuffered, since a conversation may follow the line.
            with ours.makefile("rb", buffering=-1 if request["op"] == "names" else 0) as replies:
                reply = json.loads(replies.readline())
        except OSError, ValueError:
            reply = {"error": "Pulsing's process has ended"}
        except BaseException:
            ours.close()
            raise
        if "error" in reply:
            ours.close()
            message = f"{what} failed: {reply['error']}."
            raise ForgeError(Code.WORKER_LOST, message, hint="See `forge cluster status`.", retryable=True)
        return ours, reply["value"]


def in_background[Value](work: Callable[..., Value], *arguments: Any) -> Future[Value]:
    """On a thread that nothing waits for, since the other end may be a machine that has been cut off."""
    future = Future[Value]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
