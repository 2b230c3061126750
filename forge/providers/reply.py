"""What asking a model ends in: a reply, or a failure that leaves an evaluation without a verdict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from forge.protocol.errors import Code, ForgeError


class Call(NamedTuple):
    """A tool that a reply asks for."""

    name: str
    arguments: str
    """JSON text as the model wrote it, so it may be malformed."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    model: str
    """As the server reported it."""
    truncated: bool
    input_tokens: int
    output_tokens: int
    cost: float | None
    """Dollars that the original call cost, if the price is known."""
    seconds: float
    """Latency of the original call, without queueing or retries."""
    cached: bool
    calls: tuple[Call, ...] = ()


def failure(message: str, hint: str, *, retryable: bool = False, **details: Any) -> ForgeError:
    return ForgeError(Code.PROVIDER_ERROR, message, hint=hint, retryable=retryable, origin="provider", details=details)
