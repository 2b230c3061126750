"""The way from a sandbox to the hosts that its suite declares."""

import asyncio
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import h11

from forge.protocol.errors import Code, ForgeError
from forge.providers.peer import Peer, Refusal

Address = tuple[str, int]

_HOST = re.compile(r"(?:([a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*)|\[([0-9a-f:.]+)\])(?::([0-9]{1,5}))?")
_NOT_FORWARDED = {b"host", b"connection", b"keep-alive", b"expect", b"upgrade", b"transfer-encoding", b"content-length"}
_CONNECT_SECONDS = 10


def addresses(hosts: Iterable[str]) -> set[Address]:
    """A host without a port means the web's two."""
    found: set[Address] = set()
    for number, host in enumerate(hosts, 1):
        match = _HOST.fullmatch(host.lower())
        if not match or not 0 < int(match[3] or 80) < 65_536:
            hint = "Write a name or name:port, such as api.example.com, without a scheme, path or wildcard."
            raise ForgeError(Code.VALIDATION, f"hosts[{number}] is not a host.", hint=hint)
        found.update((match[1] or match[2], port) for port in ([int(match[3])] if match[3] else [80, 443]))
    return found


def destination(request: h11.Request) -> tuple[Address | None, str]:
    """The address, if the request is meant for a proxy, and the path with its query."""
    target = request.target.decode()
    if target.startswith("/") and request.method != b"CONNECT":
        return None, target
    try:
        url = urlsplit(f"http://{target}" if request.method == b"CONNECT" else target)
        if url.scheme == "http" and url.hostname:
            return (url.hostname, url.port or 80), (url.path or "/") + (f"?{url.query}" if url.query else "")
    except ValueError:
        pass
    raise Refusal(400, "A proxy request needs an http URL, or CONNECT with a host and port.")


async def forward(peer: Peer, request: h11.Request, address: Address, path: str) -> None:
    """Takes over the connection until the host closes it."""
    body = await peer.body()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(*address)
    except OSError as error:
        raise Refusal(502, f"{address[0]}:{address[1]} could not be reached: {str(error) or 'timed out'}") from None
    try:
        if request.method == b"CONNECT":
            peer.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            writer.write(peer.http.trailing_data[0])
            async with asyncio.TaskGroup() as directions:
                upward = directions.create_task(_copy(peer.reader, writer))
                await _copy(reader, peer.writer)
                upward.cancel()
        else:
            writer.write(_head(request, address, path, len(body)) + body)
            await _copy(reader, peer.writer)
    finally:
        writer.transport.abort()


def _head(request: h11.Request, address: Address, path: str, size: int) -> bytes:
    host = f"[{address[0]}]" if ":" in address[0] else address[0]
    headers = [
        (b"host", (host if address[1] == 80 else f"{host}:{address[1]}").encode()),
        *(header for header in request.headers if header[0] not in _NOT_FORWARDED and header[0][:6] != b"proxy-"),
        (b"content-length", b"%d" % size),
        # One request a connection, so that the next one's address is checked too.
        (b"connection", b"close"),
    ]
    return h11.Connection(h11.CLIENT).send(h11.Request(method=request.method, target=path, headers=headers))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.transport.abort()
