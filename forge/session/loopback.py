"""The socket on which one of Forge's HTTP servers listens."""

import errno
import socket

from forge.protocol.errors import Code, ForgeError


def listener(port: int, *, or_any: bool = False) -> socket.socket:
    """With `or_any`, a free port will do if that one is taken."""
    try:
        bound = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        if or_any and error.errno == errno.EADDRINUSE:
            return listener(0)
        message = f"Could not listen on port {port}: {error.strerror}."
        raise ForgeError(Code.CONFLICT, message, hint="Give another with --port, or 0 for any.") from None
    # asyncio sets this only on sockets that it made itself, and without it each small reply waits 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
