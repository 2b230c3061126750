"""What an evaluation has used, and the budget that it may not pass."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from forge.protocol.errors import ForgeError
from forge.providers.reply import Reply, failure


@dataclass(frozen=True)
class Budget:
    calls: int | None = None
    dollars: float | None = None
    charge: Callable[[int], None] | None = None
    """Told 1 before a request is sent, and -1 if it was not billed, for a count that has to outlive the process."""


@dataclass
class Usage:
    """Tokens and cost are those of `calls`, the replies that this process paid for."""

    calls: int = 0
    replayed: int = 0
    cached: int = 0
    retries: dict[str, int] = field(default_factory=dict)
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """None once a call's price is unknown."""


class Meter:
    """A request reserves the most that it can cost before it is sent, so concurrency cannot overshoot the budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.usage = Usage()
        self._calls = 0
        self._dollars = 0.0
        self._unsettled = 0
        self._turn = asyncio.Lock()
        self._settled = asyncio.Event()

    async def reserve(self, dollars: float) -> None:
        async with self._turn:
            while refusal := self._refusal(dollars):
                # Requests in flight may cost less than they reserved, and their replies are worth saving.
                if not self._unsettled:
                    raise refusal
                self._settled.clear()
                await self._settled.wait()
            self._count(1)
            self._dollars += dollars
            self._unsettled += 1

    def settle(self, reserved: float, reply: Reply | None, *, billed: bool) -> None:
        """A request that may have been billed for an unknown amount, such as one that timed out, keeps it all."""
        if not billed:
            self._count(-1)
            self._dollars -= reserved
        elif reply is not None:
            usage = self.usage
            usage.calls += 1
            usage.input_tokens += reply.input_tokens
            usage.output_tokens += reply.output_tokens
            usage.cost = None if usage.cost is None or reply.cost is None else usage.cost + reply.cost
            if reply.cost is not None:
                self._dollars += reply.cost - reserved
        self._unsettled -= 1
        self._settled.set()

    def retried(self, reason: str) -> None:
        self.usage.retries[reason] = self.usage.retries.get(reason, 0) + 1

    def _count(self, calls: int) -> None:
        if self.budget.charge:
            self.budget.charge(calls)
        self._calls += calls

    def _refusal(self, dollars: float) -> ForgeError | None:
        budget = self.budget
        hint = "Raise the budget and run again; the replies so far are saved."
        if budget.calls is not None and self._calls >= budget.calls:
            return failure(f"The budget of {budget.calls} model calls is spent.", hint, budget="calls")
        if budget.dollars is not None and self._dollars + dollars > budget.dollars:
            return failure(
                f"The budget of ${budget.dollars:g} does not cover the next call: "
                f"${max(self._dollars, 0):.4f} is spent and the call could cost ${dollars:.4f}.",
                f"{hint} A lower max_tokens in the provider's params lowers what a call could cost.",
                budget="dollars",
            )
        return None
