"""The worker's end of the tool protocol. `python -m` serves it on stdin and stdout, a line of JSON for each frame.

    worker: {"protocol": "forge.worker", "version": {...}, "capabilities": [...]}
    host:   {"op": "call", "id", "client", "ground", "tool", "arguments", "caller"}
    worker: {"id", "notice"} and {"id", "need"} as they arise, then {"id", "result"} or {"id", "artifact"}
    host:   {"op": "decided", "id", "error"} for each need; {"op": "cancel", "id", "reason"} at any time
    host:   {"op": "stop" or "close", "id", "client"}, answered with a result once the client's processes are gone

A worker keeps nothing that must last: approvals are the host's, and it is never told where a store is written.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from shutil import rmtree
from typing import Any, NamedTuple

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Caller, ToolResult
from forge.tools.cancellation import Cancellation
from forge.tools.catalogue import workspace_tools
from forge.tools.executor import Need, ToolCallContext, ToolExecutor
from forge.tools.ground import Ground
from forge.tools.runtime import as_result, threads
from forge.tools.session import NullToolSession
from forge.workspace.tool_settings import ToolSettings

type Frame = dict[str, Any]

GREETING = {"protocol": "forge.worker", "version": {"major": 1, "minor": 0}, "capabilities": ["tools", "cancel"]}
LARGE_RESULT = 2**16


class _Client(NamedTuple):
    """Each has exec sessions of its own, so that agents who share a worker cannot type into each other's."""

    ground: Ground
    tools: dict[str, ToolExecutor[Any]]


class _Call(NamedTuple):
    cancellation: Cancellation
    decisions: SimpleQueue[Frame | None]


class ToolServer:
    def __init__(self, send: Callable[[Frame], None]) -> None:
        """`send` is called from many threads."""
        self._send = send
        self._opening = threading.Lock()
        self._clients: dict[str, _Client] = {}
        self._calls: dict[str, _Call] = {}

    def receive(self, frame: Frame) -> None:
        """Never waits."""
        match frame["op"], self._calls.get(frame["id"]):
            case "cancel", _Call() as call:
                call.cancellation.cancel(Code(frame["reason"]))
                call.decisions.put(None)
            case "decided", _Call() as call:
                call.decisions.put(frame["error"])
            case "cancel" | "decided", None:
                pass  # it crossed the result
            case _:
                self._calls[frame["id"]] = call = _Call(Cancellation(), SimpleQueue())
                threads().submit(self._answer, frame, call)

    def close(self) -> None:
        for number in list(self._calls):
            self.receive({"op": "cancel", "id": number, "reason": Code.CANCELLED})
        for client in list(self._clients):
            self._stop(client)

    def _answer(self, frame: Frame, call: _Call) -> None:
        result = as_result(lambda: self._run(frame, call))
        del self._calls[frame["id"]]
        self._send({"id": frame["id"], "result": result.to_json()})

    def _run(self, frame: Frame, call: _Call) -> ToolResult:
        if frame["op"] in ("stop", "close"):
            self._stop(frame["client"])
            if frame["op"] == "close":
                self._clients.pop(frame["client"], None)
            return ToolResult("")
        if frame["op"] != "call":
            raise ForgeError(Code.UNSUPPORTED_VERSION, f"This worker does not know '{frame['op']}'.", origin="worker")

        def approve(need: Need | None) -> None:
            self._send({"id": frame["id"], "need": need and vars(need)})
            error = call.decisions.get()
            call.cancellation.check()
            if error:
                raise ForgeError.from_json(error)

        ground, tools = self._client(frame)
        context = ToolCallContext(
            frame["tool"],
            Caller(*frame["caller"]),
            ground.boundary,
            ground.sandbox,
            NullToolSession(),
            call.cancellation,
            approve,
            lambda notice: self._send({"id": frame["id"], "notice": notice}),
        )
        call.cancellation.check()
        tool = tools[frame["tool"]]
        return tool.run(tool.parse(frame["arguments"]), context)

    def _client(self, frame: Frame) -> _Client:
        with self._opening:
            if frame["client"] not in self._clients:
                cwd, policy, settings = frame["ground"]
                ground = Ground(cwd, policy, ToolSettings.model_validate(settings))
                self._clients[frame["client"]] = _Client(ground, {tool.name: tool for tool in workspace_tools()})
            return self._clients[frame["client"]]

    def _stop(self, name: str) -> None:
        if client := self._clients.get(name):
            for tool in client.tools.values():
                tool.stop()


def main(spool: Path) -> None:
    """A large result goes to a file in `spool`, so that it holds up no other caller's frames."""
    writing, replies = threading.Lock(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(frame: Frame) -> None:
        data = json.dumps(frame).encode()
        if len(data) > LARGE_RESULT and "result" in frame:
            try:
                (spool / frame["id"]).write_bytes(data)
                artifact = {"hash": digest(data), "size": len(data), "media_type": "application/json"}
                data = json.dumps({"id": frame["id"], "artifact": artifact}).encode()
            except OSError:
                pass  # with a full disk, a slow answer is better than none
        with writing:
            replies.write(data + b"\n")
            replies.flush()

    server = ToolServer(send)
    try:
        send(GREETING)
        for line in sys.stdin.buffer:
            server.receive(json.loads(line))
    finally:
        server.close()
        rmtree(spool, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
