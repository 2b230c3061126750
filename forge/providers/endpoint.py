"""One live provider in an evaluation: the budget, the throttle and the retries of a request."""

import asyncio
import random
from collections import Counter

from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import faults
from forge.providers.backend import Backend
from forge.providers.dialects import Completion, Request
from forge.providers.faults import Fault
from forge.providers.meter import Meter
from forge.providers.reply import Reply, failure
from forge.providers.tariff import Tariff
from forge.providers.throttle import Throttle

FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30
_MOST_ATTEMPTS = 50


class Endpoint:
    def __init__(self, name: str, config: ProviderConfig, meter: Meter, backend: Backend) -> None:
        self.config = config
        self.backend = backend
        self._name = name
        self._meter = meter
        self._tariff = Tariff(config)
        self._throttle = Throttle(config.concurrency)
        self._down: ForgeError | None = None
        if meter.budget.dollars is not None and not self._tariff.known:
            raise failure(
                f"A budget in dollars needs the price of '{config.model}', and provider '{name}' has none.",
                "Add prices = { input = 0.15, output = 0.6 } to it, in dollars per million tokens, or limit calls.",
                budget="dollars",
            )

    async def ask(self, request: Request, data: bytes) -> tuple[Reply, Completion, bytes]:
        worst_case = self._worst_case(request, data)
        attempts, strikes = 0, Counter[str]()
        while True:
            successes = self._throttle.successes
            attempts += 1
            try:
                return await self._attempt(request, data, worst_case)
            except Fault as fault:
                # Losing a place to other requests is no sign that the server is down.
                crowded_out = fault.status == 429 and self._throttle.successes > successes
                if fault.is_last(strikes, self.config.retries) or attempts >= _MOST_ATTEMPTS:
                    error = self.backend.failure(fault, attempts)
                    if fault.passing:
                        error.hint = f"{fault.hint.removesuffix('.')}; the replies so far are saved."
                    if not fault.request_only:
                        self._down = error
                    raise error from None
                self._meter.retried(fault.reason)
                await asyncio.sleep(backoff(fault, strikes.total()))
                strikes[fault.reason] += not crowded_out

    async def _attempt(self, request: Request, data: bytes, worst_case: float) -> tuple[Reply, Completion, bytes]:
        async with self._throttle:
            # The evaluation has no verdict already, so queued requests would only add to the wait and the bill.
            if self._down is not None:
                raise self._down
            await self._meter.reserve(worst_case)
            reply, billed = None, True
            try:
                answer, seconds = await self.backend.post(request, data)
                try:
                    completion = request.dialect.read(answer)
                except ValueError:
                    raise faults.from_body(answer) from None
                cost = self._tariff.cost(completion.tokens, completion.body) if completion.tokens else None
                reply = completion.reply(cost=cost, seconds=seconds, cached=False)
                self._throttle.succeeded()
                return reply, completion, answer
            except Fault as fault:
                billed = fault.billed
                if fault.overloaded:
                    self._throttle.overloaded(fault.pause or 0)
                raise
            finally:
                self._meter.settle(worst_case, reply, billed=billed)

    def _worst_case(self, request: Request, data: bytes) -> float:
        if self._meter.budget.dollars is None:
            return 0.0
        if (dollars := self._tariff.worst_case(request, len(data))) is None:
            raise failure(
                f"A budget in dollars needs a limit on the length of replies, and provider '{self._name}' has none.",
                "Add max_tokens to its params.",
                budget="dollars",
            )
        return dollars


def backoff(fault: Fault, strikes: int) -> float:
    # Most rate limits are per minute, so unless the server names a wait, six retries of a 429 have to span one.
    first = FIRST_BACKOFF * (0.1 if fault.pause is not None else 4 if fault.status == 429 else 1)
    return max(fault.pause or 0, min(first * 2.0**strikes, _LONGEST_BACKOFF) * random.uniform(1, 1.25))
