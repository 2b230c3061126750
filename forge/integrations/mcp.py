"""A runtime's tools as an MCP server."""

import asyncio
import json
import secrets
import signal
import threading
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError
from pydantic_core import from_json

import forge
from forge.integrations.elicitation import ElicitingSession
from forge.integrations.images import split
from forge.integrations.stdio import bounded_stdio
from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Caller, Capability, Notification, ToolResult
from forge.tools.runtime import LocalToolRuntime

ITEM = "forge/item"
MAX_WAITING = 256
"""Calls that wait for the client to come back with an answer. One more cancels the oldest."""
MAX_RUNNING = 256
"""Calls that the client is waiting for. One more is refused."""
_MAX_PROGRESS = 2**16
_STACK_BYTES = 2**20
"""A call that asks a person holds two threads, and each would reserve 8 MiB."""

type _Reply = types.CallToolResult | types.InputRequiredResult


async def serve(runtime: LocalToolRuntime) -> None:
    """Over stdin and stdout, until the client goes. A signal ends this process, once the runtime is closed."""
    threading.stack_size(_STACK_BYTES)
    tools, loop = ToolServer(runtime), asyncio.get_running_loop()
    signalled: asyncio.Queue[int] = asyncio.Queue()

    async def die_when_told() -> None:
        number = await signalled.get()
        try:
            await tools.cancel_calls()
            runtime.close()
        finally:
            # The SDK reads stdin on a thread that nothing can interrupt, so there is no returning from here.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, signalled.put_nowait, number)
    watching = asyncio.create_task(die_when_told())
    try:
        with suppress(BrokenPipeError):
            async with bounded_stdio() as (reading, writing):
                await tools.server.run(reading, writing, tools.server.create_initialization_options())
    finally:
        await tools.cancel_calls()
        watching.cancel()


class ToolServer:
    """For one client, which may answer any approval that is asked for."""

    def __init__(self, runtime: LocalToolRuntime) -> None:
        self.server: Server[Any] = Server(
            "forge", version=forge.__version__, on_list_tools=self._list, on_call_tool=self._call
        )
        self._runtime = runtime
        self._tasks: set[asyncio.Task[ToolResult]] = set()
        self._waiting: dict[str, _Call] = {}

    async def cancel_calls(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _list(self, context: ServerRequestContext[Any], page: object) -> types.ListToolsResult:
        listed = []
        for tool, schema in zip(self._runtime.tools(), self._runtime.schemas(), strict=True):
            harmless = tool.capability in (Capability.READ, Capability.SESSION)
            hints = types.ToolAnnotations(
                read_only_hint=harmless,
                destructive_hint=not harmless,
                open_world_hint=tool.capability in (Capability.EXEC, Capability.EXTERNAL),
            )
            description, parameters = _sendable([schema.description, schema.parameters])
            listed.append(
                types.Tool(name=schema.name, description=description, input_schema=parameters, annotations=hints)
            )
        return types.ListToolsResult(tools=listed)

    async def _call(self, context: ServerRequestContext[Any], asked: types.CallToolRequestParams) -> _Reply:
        if asked.request_state is None:
            if len(self._tasks) - len(self._waiting) >= MAX_RUNNING:
                message = f"{MAX_RUNNING} calls are under way already. Nothing was run."
                return _reply(ToolResult.of(ForgeError(Code.CONFLICT, message, hint="Wait for one, or cancel it.")))
            call = _Call(self._runtime, context, asked)
            self._tasks.add(call.task)
            call.task.add_done_callback(self._tasks.discard)
        elif (found := self._waiting.get(asked.request_state)) and found.is_for(asked):
            call = self._waiting.pop(asked.request_state)
            call.resume(context, asked.input_responses or {})
        else:
            message = "No such call is waiting for an answer. Nothing was run."
            return _reply(ToolResult.of(ForgeError(Code.VALIDATION, message, hint="Make the call again.")))
        try:
            form = await call.follow()
        except BaseException:
            call.task.cancel()
            raise
        if form is None:
            return _reply(call.task.result())
        self._waiting[state := secrets.token_urlsafe()] = call
        if len(self._waiting) > MAX_WAITING:
            self._waiting.pop(next(iter(self._waiting))).task.cancel()
        return types.InputRequiredResult(input_requests={"form": form}, request_state=state)


class _Call:
    """From protocol 2026-07-28 a server sends no requests: it replies with a form, and the client repeats its
    request with the answer. The call stays suspended in between, so nothing that it did is done twice."""

    def __init__(
        self, runtime: LocalToolRuntime, context: ServerRequestContext[Any], asked: types.CallToolRequestParams
    ) -> None:
        self._context, self._asked = context, asked
        self._changed = asyncio.Event()
        self._output, self._progress = "", 0
        self._form: types.ElicitRequest | None = None
        self._answer: asyncio.Future[types.ElicitResult | None] | None = None
        self.task = asyncio.create_task(
            runtime.acall_tool(
                asked.name,
                asked.arguments,
                sink=self._hear if "progress_token" in (context.meta or {}) else None,
                caller=Caller(call_id=str(context.request_id)),
                session=ElicitingSession(runtime.session, self._elicit),
            )
        )
        self.task.add_done_callback(lambda _: self._changed.set())

    def is_for(self, asked: types.CallToolRequestParams) -> bool:
        return (asked.name, asked.arguments or {}) == (self._asked.name, self._asked.arguments or {})

    def resume(self, context: ServerRequestContext[Any], answers: types.InputResponses) -> None:
        self._context = context
        if self._answer and not self._answer.done():
            answer = answers.get("form")
            self._answer.set_result(answer if isinstance(answer, types.ElicitResult) else None)

    async def follow(self) -> types.ElicitRequest | None:
        """Reports progress until the call ends, or has a form for the client."""
        while self._output or not (self.task.done() or self._form):
            if output := self._output:
                self._output = ""
                await self._context.session.report_progress(self._progress, message=_sendable(output))
            else:
                self._changed.clear()
                await self._changed.wait()
        form, self._form = self._form, None
        return None if self.task.done() else form

    def _hear(self, notification: Notification) -> None:
        if notification.kind == "exec_output_delta":
            # A client that reads slowly gets the latest output. The result does not depend on it.
            self._output = (self._output + notification.payload["chunk"])[-_MAX_PROGRESS:]
            self._progress += len(notification.payload["chunk"])
            self._changed.set()

    async def _elicit(self, form: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        session = self._context.session
        modes = session.client_capabilities.elicitation if session.client_capabilities else None
        if modes is None or (modes.form is None and modes.url is not None):
            return None
        request = types.ElicitRequest(params=form)
        if session.can_send_request:
            with suppress(MCPError, ValidationError):
                return await session.send_request(request, types.ElicitResult)
            return None
        self._form, self._answer = request, asyncio.get_running_loop().create_future()
        self._changed.set()
        return await self._answer


def _reply(result: ToolResult) -> types.CallToolResult:
    pictures, rest = split(result)
    text, extra = _sendable(result.content), {}
    images = [types.ImageContent(data=one.base64, mime_type=one.mime_type, _meta={ITEM: one.notes}) for one in pictures]
    # The SDK can neither write nor read a message that is nested past this parser's limit. The text still goes.
    with suppress(ValueError, RecursionError):
        if rest is not None:
            extra = from_json(_encoded({"result": {"structured_content": rest}}))["result"]
    return types.CallToolResult(content=[types.TextContent(text=text), *images], is_error=result.is_error, **extra)


def _sendable(value: object) -> Any:
    return json.loads(_encoded(value))


def _encoded(value: object) -> bytes:
    """A file name that is not UTF-8 holds lone surrogates, on which the SDK's writer would end the connection."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
