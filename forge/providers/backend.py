"""What answers a provider's requests: a server, or a function that a higher layer runs."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from forge.protocol.errors import ForgeError
from forge.providers.dialects import Dialect, Request
from forge.providers.faults import Fault

type Listener = Callable[[str], Awaitable[object]]


class Backend(Protocol):
    address: str
    """Replies are shared only between backends with the same one."""
    dialects: tuple[Dialect, ...]

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        """One attempt: the whole reply in the request's dialect, and its seconds. Raises Fault.

        `data` is the encoded request. `on_text` hears the text as it arrives, if it arrives in pieces.
        """

    def failure(self, fault: Fault, attempts: int) -> ForgeError:
        """The error for a fault that is final, with no secret in it."""

    async def close(self) -> None: ...
