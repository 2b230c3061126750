"""A running application: each service is a named actor, and every message to one goes through Pulsing."""

import asyncio
import inspect
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from forge.cluster import names
from forge.cluster.app_files import read_application, service_class, users_code
from forge.cluster.app_spec import MAX_SERVICES, Resources
from forge.cluster.node import Node
from forge.cluster.peer import Line, answer
from forge.protocol.errors import Code, ForgeError
from forge.workspace.config import plain_name
lazy from forge.cluster.tools import ToolWorkerActor, tool_worker
lazy from forge.workers.tool_client import ToolWorker


class ServiceActor:
    def __init__(self, name: str, service: Any, resources: Resources) -> None:
        self.facts: dict[str, Any] = {"service": type(service).__name__}
        self._name, self._service, self._room = name, service, asyncio.Semaphore(resources.concurrency)

    async def converse(self, connection: socket.socket) -> None:
        await answer(connection, {"receive": self.receive})

    async def receive(self, message: Any) -> Any:
        async with self._room:
            with users_code(f"The service {self._name}"):
                reply = await self._service.receive(message)
        try:
            json.dumps(reply, allow_nan=False)
        except (TypeError, ValueError) as error:
            message = f"The answer of the service {self._name} is not JSON: {error}."
            raise ForgeError(Code.VALIDATION, message, hint="Correct its code.", origin="application") from None
        return reply

    async def close(self) -> None:
        with users_code(f"Closing {self._name}"):
            if hasattr(self._service, "close") and inspect.isawaitable(closing := self._service.close()):
                await closing


class Deployment:
    """Making one checks the application whole, and starts nothing."""

    def __init__(self, file: Path, workspace: Path) -> None:
        self.spec, self.workspace = read_application(file), workspace.resolve()
        if not workspace.is_dir():
            raise ForgeError(Code.VALIDATION, f"{workspace} is not a folder.", hint="Correct --workspace.")
        self._workspace_name = names.workspace_name(self.workspace)
        self.prefix, self.actors = self.spec.prefix(self._workspace_name), self.spec.actors(self._workspace_name)
        self._classes = [service_class(actor, file) for actor in self.actors]
        self._lines: dict[str, Line] = {}
        self._spawned: set[str] = set()
        self._held = AsyncExitStack()
        self.tool_worker: ToolWorker | None = None

    @asynccontextmanager
    async def running(self, node: Node) -> AsyncIterator[None]:
        self.node = node
        self._require_room()
        async with self._held:
            self._held.push_async_callback(self._hang_up)
            if self.spec.workspace:
                await self._share_tools()
            for actor, service in zip(self.actors, self._classes, strict=True):
                await self.spawn(actor.name, service, actor.args, actor.resources)
            yield

    async def spawn(self, name: str, make: Callable[..., Any], args: dict[str, Any], resources: Resources) -> None:
        if name in self._spawned:
            raise ForgeError(Code.CONFLICT, f"There is an actor {name} already.", hint="Choose another name.")
        if len(self._spawned) >= MAX_SERVICES:
            raise ForgeError(Code.CONFLICT, f"An application has at most {MAX_SERVICES} actors.", hint="Reuse one.")
        self._spawned.add(name)
        try:
            async with AsyncExitStack() as own:
                with users_code(f"Starting {name}"):
                    service = make(ServiceContext(name.removeprefix(self.prefix), self), **args)
                own.push_async_callback((actor := ServiceActor(name, service, resources)).close)
                await own.enter_async_context(self.node.hosting(name, actor))
                self._held.push_async_exit(own.pop_all())
        except BaseException:
            self._spawned.remove(name)
            raise

    async def ask(self, name: str, message: Any) -> Any:
        """Never sent twice, since only the service knows whether that is safe."""
        return await self._lines.setdefault(name, Line(self.node, name)).call("receive", message=message)

    async def _share_tools(self) -> None:
        name = names.tools(self._workspace_name)
        offered = await asyncio.to_thread(self.node.survey, name)
        if not any(facts and facts["folder"] == str(self.workspace) for facts in offered.values()):
            await self._held.enter_async_context(self.node.hosting(name, ToolWorkerActor(self.workspace)))
        self.tool_worker = tool_worker(self.node, self._workspace_name)

    async def _hang_up(self) -> None:
        for line in self._lines.values():
            await line.close()

    def _require_room(self) -> None:
        here = {"cpus": os.process_cpu_count() or 1, "memory_mb": psutil.virtual_memory().total >> 20}
        for key, room in here.items():
            if (needed := sum(getattr(actor.resources, key) for actor in self.actors)) > room:
                message = f"The services need {needed:g} {key} in all, and this machine has {room}."
                raise ForgeError(Code.CONFLICT, message, hint="Lower their resources, or use a larger machine.")


@dataclass(frozen=True)
class ServiceContext:
    """What a service is made with. A name without a `/` is one of the same application."""

    name: str
    _deployment: Deployment

    @property
    def workspace(self) -> Path:
        return self._deployment.workspace

    @property
    def tool_worker(self) -> ToolWorker:
        """For `ForgeEnvironment.runtime`."""
        if self._deployment.tool_worker is None:
            message = "The application has no workspace, and so no tool worker."
            raise ForgeError(Code.VALIDATION, message, hint="Add `workspace: true` to it.")
        return self._deployment.tool_worker

    async def ask(self, name: str, message: Any) -> Any:
        return await self._deployment.ask(name if "/" in name else self._deployment.prefix + name, message)

    async def names(self) -> list[str]:
        """The application's actors that answer."""
        prefix = self._deployment.prefix
        found = await asyncio.to_thread(self._deployment.node.survey, prefix)
        return sorted({one.name.removeprefix(prefix) for one, facts in found.items() if facts})

    async def spawn(self, name: str, service: Callable[..., Any], /, **args: Any) -> None:
        """One more actor on this node, which lasts as long as the application."""
        try:
            plain_name(name)
        except ValueError as error:
            raise ForgeError(Code.VALIDATION, f"The new actor's name will not do: {error}") from None
        await self._deployment.spawn(self._deployment.prefix + name, service, args, Resources())
