"""A workspace's shared tool worker as an actor. Each caller has a conversation, and so its own notifications."""

import asyncio
import json
import socket
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from forge.cluster import names
from forge.cluster.node import Node
from forge.cluster.peer import Channel, line_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import ToolResult
from forge.session.home import Adapters, Home
from forge.tools.ground import Ground
from forge.workers.tool_client import ToolWorker
from forge.workers.tool_link import Link, check_greeting
from forge.workers.tool_server import GREETING, Frame, ToolServer


class ToolWorkerActor:
    """Works under its own workspace's `[tools]` table and sandbox, whatever a caller's may be."""

    def __init__(self, root: Path) -> None:
        self._root, self._skills = root, str(Home(root, Adapters()).skills)
        self.facts: dict[str, Any] = {"folder": str(root), "sandbox": Ground(root).sandbox().name}

    async def converse(self, connection: socket.socket) -> None:
        channel, loop = await Channel.over(connection), asyncio.get_running_loop()

        def send(frame: Frame) -> None:
            # Waiting here slows a command that prints faster than its caller reads.
            if not loop.is_closed():
                with suppress(CancelledError):
                    asyncio.run_coroutine_threadsafe(channel.send(frame), loop).result()

        server, ground = ToolServer(send), cache(lambda: Ground(self._root))
        try:
            await channel.send(GREETING)
            async for frame in channel.frames():
                try:
                    if "ground" in frame:
                        frame["ground"] = self._grant(ground(), *frame["ground"])
                    server.receive(frame)
                except ForgeError as refusal:
                    channel.post({"id": frame["id"], "result": ToolResult.of(refusal).to_json()})
        finally:
            channel.close()
            await asyncio.to_thread(server.close)

    def _grant(self, ground: Ground, cwd: str, policy: str, asked: dict[str, Any]) -> list[Any]:
        own, settings = ground.sandbox_policy, ground.settings.model_dump(mode="json")
        if policy == "off" or ("auto" not in (own, policy) and own != policy):
            message = f"The call asks for the sandbox '{policy}', and the worker's is '{own}'."
            raise ForgeError(Code.SANDBOX_VIOLATION, message, hint="Leave the sandbox to the worker.", origin="worker")
        # Approvals are the caller's. It may also hide more, and a Session reads the skills that it pins.
        settings["approvals"] = asked["approvals"]
        settings["hidden"] = list(dict.fromkeys([*settings["hidden"], *asked["hidden"]]))
        settings["readable"] += [path for path in asked["readable"] if path == self._skills]
        inside = Path(cwd).resolve().is_relative_to(self._root)
        return [cwd if inside else str(self._root), own if policy == "auto" else policy, settings]


class ActorLink(Link):
    def __init__(self, node: Node, name: str) -> None:
        super().__init__()
        self._writing = threading.Lock()
        self._connection = node.open(name)
        self._replies = self._connection.makefile("rb")
        self._reader = threading.Thread(target=self._read, daemon=True)
        try:
            if not (greeting := self._replies.readline()):
                raise ForgeError(Code.WORKER_LOST, f"The tool worker {name} hung up.", hint="Call it again.")
            check_greeting(json.loads(greeting), "tools")
        except BaseException:
            self._hang_up()
            raise
        finally:
            self._reader.start()

    def send(self, frame: Frame) -> None:
        line = line_of(frame)
        with self._writing, suppress(OSError):
            self._connection.sendall(line)

    def close(self, *, patiently: bool = True) -> None:
        self._hang_up()
        self._reader.join()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        with suppress(ValueError, OSError), self._replies:  # a lost conversation may leave half a line
            for line in self._replies:
                self.deliver(json.loads(line))
        self._hang_up()
        with self._writing:
            self._connection.close()
        self.lose()


def tool_worker(node: Node, workspace: str | None = None) -> ToolWorker:
    """For `ForgeEnvironment.runtime`. `workspace` may be left out if the cluster has only one."""
    name = names.tools(workspace or names.only_workspace(node))
    return ToolWorker(name, lambda: ActorLink(node, name))
