"""An outside MCP server's tools, behind Forge's gate."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types

from forge.protocol.canonical import digest_of
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.text import clipped
from forge.protocol.tools import Capability, ToolResult
from forge.tools.executor import Need, ToolCallContext, ToolExecutor
from forge.tools.ground import Ground
from forge.workers.background import Background
from forge.workers.confinement import blotted
from forge.workers.grants import Grants
from forge.workers.mcp_transport import Http, Stdio
from forge.workers.outcome import MAX_TEXT, as_json, lost, outcome, timed_out
from forge.workspace.tool_settings import McpServerSettings

MAX_TOOLS, MAX_PAGES = 1000, 200
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def fitted_name(server: str, tool: str) -> str:
    """A name that had to change ends in a hash of the original, so it does not depend on what else is listed."""
    name = f"mcp__{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and len(name) <= 64 else f"{plain[:53]}_{digest_of(name)[:10]}"


class McpServer:
    """Connects when it is needed, and again after the connection is lost."""

    def __init__(self, name: str, table: McpServerSettings, ground: Ground, background: Background) -> None:
        self.name, self.table, self.background = name, table, background
        grants = Grants(ground, f"mcp.{name}", table)
        self._place, self.secrets = grants.place, grants.secrets
        self._transport = Stdio(grants, table) if table.command else Http(grants, table)
        self._connection: _Connection | None = None

    async def discover(self) -> list[ToolExecutor[Any]]:
        try:
            listed = await self.ask(self._list, self.table.start_timeout)
        except (ForgeError, MCPError) as error:
            if isinstance(error, ForgeError) and error.code is Code.VALIDATION:
                raise ForgeError(Code.VALIDATION, f"{self._place}: {error.message}", hint=error.hint) from None
            hint = "Check the table. A command sees only what the sandbox and the table's grants allow."
            raise ForgeError(Code.WORKER_LOST, f"{self._place}: {error.message}", hint=hint, origin="worker") from None
        for name in self.table.tools or ():
            if name not in listed:
                message = f"{self._place}: the server has no tool '{name}'."
                raise ForgeError(Code.VALIDATION, message, hint=suggest(name, listed))
        tools: list[ToolExecutor[Any]] = [tool for tool in listed.values() if tool]
        if not tools:
            await self.end()
        return tools

    async def ask[Value](self, question: Callable[[Client], Awaitable[Value]], timeout: float) -> Value:
        if self._connection is None or not self._connection.is_open:
            self._connection = _Connection(self._transport)
        connection, what = self._connection, f"The MCP server '{self.name}'"
        connection.users += 1
        limit = self.table.start_timeout
        try:
            client = await connection.until(asyncio.shield(connection.client), limit)
            return await connection.until(question(client), limit := timeout)
        except TimeoutError, asyncio.CancelledError:
            connection.abandoned = True
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise timed_out(what, limit) from None
        except (ConnectionError, ConnectionClosedError, SessionNotFoundError) as error:
            await connection.close(patience=2 if self.table.command else 0.1)
            raise lost(what, blotted(connection.failure or str(error), self.secrets)) from None
        finally:
            connection.users -= 1
            # MCP lets a server ignore a cancellation, so one of our own is killed as soon as no other call needs it.
            if connection.abandoned and not connection.users and (self.table.command or not connection.client.done()):
                await connection.close()

    async def end(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _list(self, client: Client) -> dict[str, McpTool | None]:
        """None for a tool that the table leaves out. Each page is checked as it comes, or all would fill the memory."""
        listed: dict[str, McpTool | None] = {}
        cursor, wanted = None, self.table.tools
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                listed[tool.name] = McpTool(self, tool) if wanted is None or tool.name in wanted else None
            if len(listed) > MAX_TOOLS:
                break
            if (cursor := page.next_cursor) is None:
                return listed
        message = f"The server lists more than {MAX_TOOLS:,} tools or {MAX_PAGES} pages."
        raise ForgeError(Code.VALIDATION, message, hint="Set the server to offer fewer tools.")


class _Connection:
    """A task of its own, because the SDK's client must be left by the task that entered it."""

    def __init__(self, transport: Stdio | Http) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.users, self.abandoned = 0, False
        self.failure: str | None = None
        self._task = asyncio.create_task(self._hold(transport))

    @property
    def is_open(self) -> bool:
        return not (self._task.done() or self._task.cancelling())

    async def until[Value](self, work: Awaitable[Value], timeout: float) -> Value:
        waiting = asyncio.ensure_future(work)
        try:
            await asyncio.wait([waiting, self._task], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if waiting.done():
                return waiting.result()
            raise ConnectionError("the connection ended") if self._task.done() else TimeoutError
        finally:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)

    async def close(self, patience: float = 0) -> None:
        """A connection that is ending by itself can say why, if it is given a moment."""
        await asyncio.wait([self._task], timeout=patience)
        if self.is_open:
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self, transport: Stdio | Http) -> None:
        us = types.Implementation(name="forge", version=version("pulsing-forge"))
        try:
            # A server's output schema is not applied: its patterns would run in this process, without a deadline.
            async with Client(transport.open(), client_info=us, cache=None, validate_tool_results=False) as client:
                self.client.set_result(client)
                await asyncio.Future()
        except Exception as error:
            self.failure = clipped(_cause(error), 2500)


class McpTool(ToolExecutor[dict[str, Any]]):
    capability = Capability.EXTERNAL

    def __init__(self, server: McpServer, listed: types.Tool) -> None:
        self.name = fitted_name(server.name, listed.name)
        self.description = listed.description or listed.title or listed.name
        self.confinement = "sandbox" if server.table.command else "none"
        self.asks_for_itself = server.table.approval == "always-ask"
        self._server, self._listed = server, listed
        if len(as_json([self.description, listed.input_schema])) > MAX_TEXT:
            message = f"The description and schema of {self.name} are over {MAX_TEXT:,} characters."
            raise ForgeError(Code.VALIDATION, message, hint=f"Name the others in `tools` of [tools.mcp.{server.name}].")

    def schema(self) -> ToolSchema:
        parameters = {"type": "object", "properties": {}} | self._listed.input_schema
        return ToolSchema(name=self.name, description=self.description, parameters=parameters)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            as_json(arguments).encode()
        except TypeError, ValueError:
            raise ForgeError(Code.VALIDATION, f"{self.name}: the arguments are not JSON in UTF-8.") from None
        return arguments

    def run(self, arguments: dict[str, Any], context: ToolCallContext) -> ToolResult:
        server, table = self._server, self._server.table
        if self.asks_for_itself:
            scope = (f"mcp:{server.name}", f"url:{table.url}" if table.url else f"command:{shlex.join(table.command)}")
            context.approve(Need(self.capability, f"'{server.name}' is an outside MCP server", scope))

        async def call(client: Client) -> types.CallToolResult:
            return await client.call_tool(self._listed.name, arguments)

        try:
            answer = server.background.run(lambda: server.ask(call, table.timeout), context.cancellation)
        except (MCPError, ValueError) as error:
            return outcome(server.secrets, f"The MCP server '{server.name}' failed: {error}", is_error=True)
        return _result(answer, server.secrets)

    def stop(self) -> None:
        self._server.background.stop(self._server.end)


def _result(answer: types.CallToolResult, secrets: dict[str, str]) -> ToolResult:
    texts, images = [], []
    for block in answer.content:
        match block:
            case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                texts.append(text)
            case types.ImageContent() if block.mime_type in _IMAGE_TYPES:
                images.append(f"data:{block.mime_type};base64,{block.data}")
            case types.ResourceLink():
                texts.append(f"{block.name}: {block.uri}")
            case _:
                texts.append(f"[{block.type} content was left out]")
    if not texts and answer.structured_content is not None:
        texts.append(as_json(answer.structured_content))
    return outcome(secrets, "\n".join(texts), answer.structured_content, images, is_error=answer.is_error)


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause((error.subgroup(ConnectionError) or error).exceptions[0])
    return str(error) or type(error).__name__
