"""Dispatch: every call, whoever makes it and wherever it runs, passes through `call_tool`."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from threading import Timer
from typing import Any, Self
lazy import asyncio
lazy import traceback
lazy from concurrent.futures import ThreadPoolExecutor

from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.tools import Caller, Capability, Notification, ToolResult
from forge.tools.cancellation import Cancellation
from forge.tools.catalogue import session_tools, workspace_tools
from forge.tools.executor import Need, Sink, ToolCallContext, ToolExecutor
from forge.tools.gate import Gate
from forge.tools.ground import Ground
from forge.tools.session import LocalToolSession, ToolSession
from forge.workspace.config import CONFIG_FILE

type JsonArguments = Mapping[str, Any] | str | None

_HARMLESS = (Capability.READ, Capability.SESSION)
_ANYONE = Caller()


class LocalToolRuntime:
    """Runs tools in this process, and their commands in the sandbox. Safe to call from many threads."""

    def __init__(
        self, ground: Ground, session: ToolSession | None = None, tools: Iterable[ToolExecutor[Any]] | None = None
    ) -> None:
        self.ground = ground
        self.session = session or LocalToolSession()
        self.gate = Gate()
        self.closing = ExitStack()
        """What to release with the runtime."""
        self._tools: dict[str, ToolExecutor[Any]] = {}
        self._running: set[Cancellation] = set()
        for tool in (*workspace_tools(), *session_tools()) if tools is None else tools:
            self.register(tool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def register(self, tool: ToolExecutor[Any]) -> None:
        if missing := [key for key in ("name", "description", "capability", "confinement") if not hasattr(tool, key)]:
            raise ForgeError(Code.VALIDATION, f"{type(tool).__name__} must declare its {' and '.join(missing)}.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name):
            message = f"'{tool.name}' is not a name that model APIs take for a tool."
            raise ForgeError(Code.VALIDATION, message, hint="Use up to 64 letters, digits, '_' and '-'.")
        if self._tools.setdefault(tool.name, tool) is not tool:
            raise ForgeError(Code.CONFLICT, f"There is a tool '{tool.name}' already.", hint="Choose another name.")

    def tools(self) -> list[ToolExecutor[Any]]:
        """Those that the workspace's capabilities allow."""
        return [tool for tool in self._tools.values() if tool.capability in self.ground.settings.capabilities]

    def schemas(self) -> list[ToolSchema]:
        return [tool.schema() for tool in self.tools()]

    def call_tool(
        self,
        name: str,
        arguments: JsonArguments = None,
        *,
        sink: Sink | None = None,
        caller: Caller = _ANYONE,
        session: ToolSession | None = None,
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> ToolResult:
        """A failure of any kind is an error result. `sink` must not block, and may be called from other threads."""
        stop, ground = Cancellation(), self.ground

        def approve(need: Need | None) -> None:
            if need:
                self.gate.require(need, _parsed(arguments), context)
            context.session.tool_starting()

        context = ToolCallContext(
            name, caller, ground.boundary, ground.sandbox, session or self.session, stop, approve, sink, loop
        )
        context.notify("tool_begin", call_id=caller.call_id, arguments=arguments)
        started = time.monotonic()
        with ExitStack() as watching:
            self._running.add(stop)
            watching.callback(self._running.discard, stop)
            if cancellation:
                watching.enter_context(cancellation.calling(lambda: stop.cancel(cancellation.reason or Code.CANCELLED)))
            if timeout is not None:
                alarm = Timer(timeout, stop.cancel, [Code.DEADLINE_EXCEEDED])
                watching.callback(alarm.cancel)
                alarm.start()
            result = self._dispatch(arguments, context).for_caller(caller)
        context.notify("tool_end", call_id=caller.call_id, is_error=result.is_error, seconds=time.monotonic() - started)
        return result

    async def acall_tool(
        self,
        name: str,
        arguments: JsonArguments = None,
        *,
        sink: Sink | None = None,
        caller: Caller = _ANYONE,
        session: ToolSession | None = None,
        timeout: float | None = None,
    ) -> ToolResult:
        """`sink` and coroutine hooks run on this event loop. A cancelled task ends only once the call has stopped."""
        loop, stop = asyncio.get_running_loop(), Cancellation()

        def deliver(notification: Notification) -> None:
            # An exec session may outlive the loop that started it.
            if sink:
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(sink, notification)

        def call() -> ToolResult:
            return self.call_tool(
                name,
                arguments,
                sink=sink and deliver,
                caller=caller,
                session=session,
                cancellation=stop,
                timeout=timeout,
                loop=loop,
            )

        running = loop.run_in_executor(threads(), call)
        try:
            return await asyncio.shield(running)
        finally:
            stop.cancel()
            while not running.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(running)

    def stop(self) -> None:
        """Cancels the calls under way, and ends every process that a call left running."""
        for call in list(self._running):
            call.cancel()
        for tool in self._tools.values():
            tool.stop()

    def close(self) -> None:
        with self.closing:
            self.stop()

    def _dispatch(self, arguments: JsonArguments, context: ToolCallContext) -> ToolResult:
        def run() -> ToolResult:
            tool = self._admit(context.tool)
            parsed = tool.parse(_parsed(arguments))
            if not tool.asks_for_itself:
                asks = self.ground.settings.approvals == "always" and tool.capability not in _HARMLESS
                need = Need(tool.capability, "every change is asked about", (f"cwd:{context.cwd}",))
                context.approve(need if asks else None)
            context.cancellation.check()
            return tool.run(parsed, context)

        return as_result(run)

    def _admit(self, name: str) -> ToolExecutor[Any]:
        if (tool := self._tools.get(name)) is None:
            hint = suggest(str(name), (tool.name for tool in self.tools()))
            raise ForgeError(Code.VALIDATION, f"There is no tool '{name}'.", hint=hint, origin="tool")
        if tool.capability not in self.ground.settings.capabilities:
            message = f"{name} needs the capability {tool.capability}, which {CONFIG_FILE} does not give to tools."
            raise ForgeError(Code.PERMISSION_DENIED, message, origin="tool")
        return tool


def as_result(run: Callable[[], ToolResult]) -> ToolResult:
    try:
        return run()
    except ForgeError as error:
        return ToolResult.of(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
        return ToolResult.of(ForgeError(Code.STORAGE_ERROR, message, origin="tool"))
    except Exception as error:
        if os.environ.get("FORGE_DEBUG"):
            traceback.print_exc()
        return ToolResult.of(ForgeError(Code.INTERNAL, f"{type(error).__name__}: {error}", origin="tool"))


def _parsed(arguments: JsonArguments) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise ForgeError(Code.VALIDATION, f"The arguments are not JSON: {error}.", origin="tool") from None
    if not isinstance(arguments, Mapping | None):
        raise ForgeError(Code.VALIDATION, "The arguments must be a JSON object.", origin="tool")
    return dict(arguments or {})


@cache
def threads() -> ThreadPoolExecutor:
    # Not the loop's own few threads: calls spend their time waiting for commands and for people.
    return ThreadPoolExecutor(4096, "forge-tool")
