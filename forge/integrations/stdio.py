"""The SDK's stdio transport, which would read a line of any length, with a limit on one message."""

import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO

import anyio
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.dispatcher import as_request_id
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

MAX_MESSAGE_BYTES = 32 << 20
_EDGE = 2**16
_LAST_ID = re.compile(rb'[,{]\s*("id"\s*:\s*(?:-?\d+|"[^"]*")\s*(?:,\s*"\w+"\s*:\s*"[^"]*"\s*)*\})\s*$')


@asynccontextmanager
async def bounded_stdio() -> AsyncIterator[tuple[Any, Any]]:
    async def refuse(request: types.RequestId | None) -> None:
        message = f"A message may have at most {MAX_MESSAGE_BYTES >> 20} MiB. Nothing was run."
        error = types.ErrorData(code=types.INVALID_REQUEST, message=message)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await writing.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request, error=error)))

    # As the SDK does with its own stdin: no child can read the wire, and it stays open under the reading thread.
    wire = os.fdopen(os.dup(0), "rb", closefd=False)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    lines: Any = _lines(wire, refuse)
    async with stdio_server(lines) as (reading, writing):
        yield reading, writing


async def _lines(wire: BinaryIO, refuse: Callable[[Any], Awaitable[None]]) -> AsyncIterator[str]:
    while line := await anyio.to_thread.run_sync(wire.readline, MAX_MESSAGE_BYTES + 1):
        if len(line) <= MAX_MESSAGE_BYTES or line.endswith(b"\n"):
            yield line.decode(errors="replace")
        else:
            await refuse(await anyio.to_thread.run_sync(_skip, line, wire))


def _skip(start: bytes, wire: BinaryIO) -> types.RequestId | None:
    """Reads past the rest of the line, and gives its id if it is a request. Clients write that first or last."""
    end = start[-_EDGE:]
    while not end.endswith(b"\n") and (more := wire.readline(_EDGE)):
        end = end[-_EDGE:] + more
    with suppress(ValueError, TypeError):
        last = _LAST_ID.search(end)
        fields = from_json(start[:_EDGE], allow_partial=True) | (from_json(b"{" + last[1]) if last else {})
        if "method" in fields or "params" in fields:
            return as_request_id(fields.get("id"))
    return None
