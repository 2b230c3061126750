"""Stand-ins for the workspace tools, which pass each call to a worker. The gate and the approvals stay here."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, ClassVar

from forge.protocol.canonical import digest
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id
from forge.protocol.tools import ToolResult
from forge.tools.catalogue import workspace_tools
from forge.tools.executor import Need, ToolCallContext, ToolExecutor
from forge.tools.ground import Ground
from forge.tools.shell import MOST_LIVE
from forge.workers.tool_link import Link, ProcessLink
from forge.workers.tool_server import Frame

GRACE_SECONDS = 15.0


class ToolWorker:
    """Starts its worker on first use and again after a loss, and ends it when its last client leaves."""

    _shared: ClassVar[dict[str, ToolWorker]] = {}

    def __init__(self, name: str | None = None, connect: Callable[[], Link] = ProcessLink) -> None:
        self.name = name
        self.link: Link | None = None
        self._connect = connect
        self._lock = threading.Lock()
        self._clients: set[str] = set()

    @classmethod
    def shared(cls, ground: Ground) -> ToolWorker:
        name = shared_name(ground)
        return cls._shared.setdefault(name, cls(name))

    def reach(self, client: str) -> Link:
        with self._lock:
            self._clients.add(client)
            if self.link is None or self.link.lost:
                self.link = self._connect()
            return self.link

    def leave(self, client: str) -> None:
        with self._lock:
            self._clients.discard(client)
            if self.link and not self._clients:
                self.link.close()
                self.link = None


def shared_name(ground: Ground) -> str:
    return f"tools/ws/{digest(bytes(ground.project.root))[:16]}/_tools"


class WorkerClient:
    def __init__(self, worker: ToolWorker, ground: Ground) -> None:
        self.worker = worker
        self._name = new_id()
        self._ground = [ground.boundary.root, ground.sandbox_policy, ground.settings.model_dump(mode="json")]
        self._used: Link | None = None
        self._lingering: deque[str] = deque()

    def tools(self) -> list[ToolExecutor[Any]]:
        return [_Remote(tool, self) for tool in workspace_tools()]

    def call(self, arguments: dict[str, Any], context: ToolCallContext) -> ToolResult:
        self._used = link = self.worker.reach(self._name)
        order = {"ground": self._ground, "tool": context.tool, "arguments": arguments, "caller": context.caller}
        return self._exchange(link, {"op": "call", **order}, context)

    def stop(self, op: str = "stop") -> None:
        if link := self._used:
            self._used = None
            with suppress(ForgeError):  # a lost worker has taken its processes with it
                self._exchange(link, {"op": op}, None)
            self._forget(link, 0)

    def close(self) -> None:
        self._used = self.worker.link
        self.stop("close")
        self.worker.leave(self._name)

    def _exchange(self, link: Link, order: Frame, context: ToolCallContext | None) -> ToolResult:
        number, inbox = new_id(), SimpleQueue[Frame]()
        link.listeners[number] = inbox.put
        try:
            link.send({**order, "id": number, "client": self._name})
            if link.lost:
                inbox.put({"lost": True})
            if context is None:
                return _await(link, number, inbox, None)
            with context.cancellation.calling(lambda: inbox.put({"cancel": True})):
                result = _await(link, number, inbox, context)
        except BaseException:
            link.send({"op": "cancel", "id": number, "reason": Code.CANCELLED})
            raise
        finally:
            del link.listeners[number]
        if "session_id" in (result.structured or {}):
            # An exec session's output goes on reaching the last call that attended to it.
            while not inbox.empty():
                _pass_on(inbox.get(), context)
            link.listeners[number] = lambda frame: _pass_on(frame, context)
            self._lingering.append(number)
            self._forget(link, 4 * MOST_LIVE)
        return result

    def _forget(self, link: Link, keep: int) -> None:
        while len(self._lingering) > keep:
            link.listeners.pop(self._lingering.popleft(), None)


def _await(link: Link, number: str, inbox: SimpleQueue[Frame], context: ToolCallContext | None) -> ToolResult:
    deadline = None if context else time.monotonic() + GRACE_SECONDS
    while True:
        try:
            frame = link.fetch(inbox.get(timeout=deadline and max(0, deadline - time.monotonic())))
        except Empty:
            link.close(patiently=False)
            frame = {"lost": True}
        if "result" in frame:
            return ToolResult(**frame["result"])
        if "lost" in frame:
            hint = "It may have run in part. Check before you repeat it."
            raise ForgeError(Code.WORKER_LOST, "The tool worker was lost during the call.", hint=hint, origin="worker")
        if context and "cancel" in frame:
            deadline = time.monotonic() + GRACE_SECONDS
            link.send({"op": "cancel", "id": number, "reason": context.cancellation.reason})
        elif context and "need" in frame:
            error = None
            try:
                context.approve(frame["need"] and Need(**frame["need"]))
            except ForgeError as refusal:
                error = refusal.to_json()
            link.send({"op": "decided", "id": number, "error": error})
        elif context:
            _pass_on(frame, context)


def _pass_on(frame: Frame, context: ToolCallContext) -> None:
    if "notice" in frame:
        context.notify(frame["notice"][0], **frame["notice"][1])


class _Remote(ToolExecutor[dict[str, Any]]):
    def __init__(self, tool: ToolExecutor[Any], client: WorkerClient) -> None:
        self.name, self.description, self.capability = tool.name, tool.description, tool.capability
        self.confinement, self.asks_for_itself = tool.confinement, tool.asks_for_itself
        self._tool, self._client = tool, client

    def schema(self) -> ToolSchema:
        return self._tool.schema()

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self._tool.parse(arguments)
        return arguments

    def run(self, arguments: dict[str, Any], context: ToolCallContext) -> ToolResult:
        return self._client.call(arguments, context)

    def stop(self) -> None:
        self._client.stop()
