"""What asking a model ends in: a reply, or a failure that leaves an evaluation without a verdict."""

from dataclasses import dataclass
from typing import Any

from forge.protocol.errors import Code, ForgeError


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


def failure(message: str, hint: str, *, retryable: bool = False, **details: Any) -> ForgeError:
    return ForgeError(Code.PROVIDER_ERROR, message, hint=hint, retryable=retryable, origin="provider", details=details)
