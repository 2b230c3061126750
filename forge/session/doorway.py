"""How a command reaches a Session that another process owns: one line of JSON each way, on a Unix socket."""

import asyncio
import hmac
import json
import os
import secrets
import socket
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from forge.protocol.errors import ForgeError, as_error
from forge.protocol.session_commands import MAX_COMMAND_BYTES, Command, Receipt
from forge.session.decisions import parse_command
from forge.session.folder import SessionFolder

type Handler = Callable[[Command], Awaitable[Receipt | None]]

PATIENCE_SECONDS = 30.0
_SOCKET, _TOKEN = "owner.socket", "owner.token"


class Doorway:
    """A caller must show the token, and so be able to read the Session's folder, which no tool can."""

    def __init__(self, folder: SessionFolder, handle: Handler) -> None:
        self._folder, self._handle = folder, handle
        self._token = secrets.token_hex(16).encode()
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        self._remove_files()
        listener = socket.socket(socket.AF_UNIX)
        try:
            with open(os.open(self._folder.path / _TOKEN, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(self._token)
            with _address(self._folder) as address:
                listener.bind(address)
            self._server = await asyncio.start_unix_server(
                self._answer, sock=listener, limit=MAX_COMMAND_BYTES, cleanup_socket=False
            )
        except OSError:
            # Some shared folders hold no sockets. The Turn can still run, and others are told that it has an owner.
            listener.close()

    async def close(self) -> None:
        self._remove_files()
        if self._server:
            # asyncio prints a traceback if a server closes between accepting a connection and setting it up.
            asyncio.get_running_loop().remove_reader(self._server.sockets[0].fileno())
            await asyncio.sleep(0)
            self._server.close()

    def _remove_files(self) -> None:
        for name in (_SOCKET, _TOKEN):
            with suppress(OSError):
                (self._folder.path / name).unlink()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, EOFError):
                if hmac.compare_digest(await reader.readexactly(len(self._token)), self._token):
                    writer.write(await reply_to(await reader.readline(), self._handle))
                    await writer.drain()
        finally:
            writer.close()


async def forward(folder: SessionFolder, command: Command, seconds: float = PATIENCE_SECONDS) -> Receipt | None:
    """None if no owner answered. It may have carried the command out, which a retry with the same id finds."""
    try:
        token = (folder.path / _TOKEN).read_bytes()
        with _address(folder) as address:
            reader, writer = await asyncio.open_unix_connection(address, limit=MAX_COMMAND_BYTES)
        try:
            writer.write(token + command.to_wire() + b"\n")
            # An owner that was suspended with Ctrl-Z takes the connection and says nothing.
            return read_reply(await asyncio.wait_for(reader.readline(), seconds))
        finally:
            writer.transport.abort()
    except OSError:
        return None


async def reply_to(line: bytes, handle: Handler) -> bytes:
    reply: dict[str, Any]
    try:
        receipt = await handle(parse_command(json.loads(line)))
        reply = {"receipt": receipt and receipt.to_json()}
    except Exception as error:
        reply = {"error": as_error(error).to_json()}
    return json.dumps(reply).encode() + b"\n"


def read_reply(line: bytes) -> Receipt | None:
    reply = json.loads(line) if line.endswith(b"\n") else {}
    if "error" in reply:
        raise ForgeError.from_json(reply["error"])
    return Receipt.model_validate(reply["receipt"]) if reply.get("receipt") else None


@contextmanager
def _address(folder: SessionFolder) -> Iterator[str]:
    """Through a short link, since a socket's path may have only about a hundred bytes."""
    with ExitStack() as held:
        # Linux has one for each open folder, which takes no write to the disk and is not left behind by a crash.
        if os.path.isdir("/proc/self/fd"):
            held.callback(os.close, descriptor := os.open(folder.path, os.O_RDONLY))
            link = f"/proc/self/fd/{descriptor}"
        else:
            os.symlink(folder.path, link := f"{held.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/s")
        yield f"{link}/{_SOCKET}"
