"""The two ways to an outside MCP server. The SDK's own stdio transport would start it outside the sandbox."""

import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from forge.protocol.errors import Code, ForgeError
from forge.workers.grants import Grants
from forge.workers.worker import MAX_FRAME
from forge.workspace.tool_settings import McpServerSettings

_TOO_LARGE = f"it sent a message of over {MAX_FRAME // 2**20} MB"
_NEUTRAL_FOLDER = "/usr"
_SCRIPTS_OF_NODE = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")


class Stdio:
    def __init__(self, grants: Grants, table: McpServerSettings) -> None:
        self._grants, self._argv = grants, [os.path.expanduser(word) for word in table.command]
        # `python -m`, npx and uv all find code in the folder that they start in.
        self._profile = grants.profile(_NEUTRAL_FOLDER if grants.guarded else str(grants.ground.project.root))
        if grants.guarded:
            program = self._argv[0]
            found = program if "/" in program else shutil.which(program, path=self._profile.env["PATH"])
            if found is None:
                message = f"{grants.place}: '{program}' is in no folder of PATH that is out of an agent's reach."
                raise ForgeError(Code.VALIDATION, message, hint="Install it outside the workspace.")
            grants.protect(grants.path(found))
            self._argv = [str(grants.path(found)), *map(self._pinned, self._argv[1:])]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Raises ConnectionError, with the server's last words, as soon as it ends."""
        async with AsyncExitStack() as stack:
            stack.enter_context(self._grants.reservations())
            # A socket for each stream, since some programs close the one that they have finished with.
            pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(3)]
            stdin, stdout, stderr = (theirs for _, theirs in pairs)
            sandbox = self._grants.ground.sandbox()
            stack.enter_context(sandbox.spawn(self._argv, self._profile, stdin=stdin, stdout=stdout, stderr=stderr))
            ends = []
            for ours, theirs in pairs:
                theirs.close()
                ends.append(await asyncio.open_connection(sock=ours.dup(), limit=MAX_FRAME))
                stack.callback(ends[-1][1].transport.abort)
            (_, requests), (replies, _), (complaints, _) = ends
            deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
            outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (deliver, incoming, outgoing, collect):
                stack.callback(stream.close)
            last_words, silent = bytearray(), anyio.Event()

            async def listen() -> None:
                while chunk := await complaints.read(2**16):
                    last_words[:] = (last_words + chunk)[-2000:]
                silent.set()

            async def read() -> None:
                try:
                    while line := await replies.readline():
                        with suppress(ValueError):  # many servers print a banner
                            await deliver.send(SessionMessage(jsonrpc_message_adapter.validate_json(line)))
                except ValueError:
                    raise ConnectionError(_TOO_LARGE) from None
                with anyio.move_on_after(1):
                    await silent.wait()
                raise ConnectionError(f"its process ended. {last_words.decode(errors='replace')}".strip())

            async def write() -> None:
                with suppress(ConnectionError):  # `read` says why
                    async for sent in collect:
                        requests.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                        await requests.drain()

            async with anyio.create_task_group() as tasks:
                for work in (listen, read, write):
                    tasks.start_soon(work)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    def _pinned(self, word: str) -> str:
        """A word that names a path gets its full path. Only the server knows whether that is data or code."""
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        path = self._grants.path(value)
        if not value or not (os.path.isabs(value) or os.path.lexists(path)):
            return word
        self._grants.protect(path)
        if path.suffix in _SCRIPTS_OF_NODE:
            for modules in (folder / "node_modules" for folder in Path(os.path.realpath(path)).parents):
                if self._grants.is_writable(modules):
                    raise self._grants.exposed(modules, "Install the server out of the workspace")
        return f"{option}{equals}{path}"


class Http:
    def __init__(self, grants: Grants, table: McpServerSettings) -> None:
        self._table = table
        # Compression would let a small reply past the size limit.
        self._headers = {"Accept-Encoding": "identity"}
        if name := table.token_env:
            grants.secrets[name] = token = grants.variables([name])[name].strip()
            if not (token and token.isascii() and token.isprintable()):
                message = f"{grants.place}: the variable that token_env names does not hold a token."
                raise ForgeError(Code.VALIDATION, message, hint="Set it in the environment that Forge starts in.")
            self._headers["Authorization"] = f"Bearer {token}"

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                timeout=httpx2.Timeout(30, read=None),
                event_hooks={"response": [_check]},
                trust_env=not self._table.is_loopback,
            ) as client,
            streamable_http_client(str(self._table.url), http_client=client, max_sse_event_size=MAX_FRAME) as streams,
        ):
            yield streams


async def _check(response: httpx2.Response) -> None:
    if response.request.method == "POST" and response.status_code in (401, 403):
        raise ConnectionError(f"it answered HTTP {response.status_code}, so check token_env")
    if response.headers.get("content-encoding", "identity") != "identity":
        raise ConnectionError("it sent a compressed reply, which was not asked for")
    if not (response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_FRAME:
                raise ConnectionError(_TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
