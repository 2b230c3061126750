"""How many requests one server gets at once."""

import asyncio
import time
from collections.abc import Callable

QUIET_SECONDS = 2.0


class Throttle:
    """Falls to the number of requests that an overloaded server is still working on, and doubles after a quiet spell.

    Halving would need several rounds of refusals to get from 64 down to a server that takes four.
    """

    def __init__(self, ceiling: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit = self._ceiling = ceiling
        self.successes = 0
        self._clock = clock
        self._active = 0
        self._resume_at = self._grow_at = 0.0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def __aenter__(self) -> None:
        async with self._turn:
            while (pause := self._resume_at - self._clock()) > 0 or self._active >= self.limit:
                self._freed.clear()
                await (asyncio.sleep(pause) if pause > 0 else self._freed.wait())
            self._active += 1

    async def __aexit__(self, *_: object) -> None:
        self._active -= 1
        self._freed.set()

    def overloaded(self, pause: float) -> None:
        """Called from inside the block. Nobody enters for `pause` seconds."""
        self.limit = max(1, min(self.limit, self._active - 1))
        self._resume_at = max(self._resume_at, self._clock() + pause)
        self._grow_at = self._resume_at + QUIET_SECONDS

    def succeeded(self) -> None:
        self.successes += 1
        if self.limit < self._ceiling and self._clock() >= self._grow_at:
            self.limit = min(self._ceiling, self.limit * 2)
            self._grow_at = self._clock() + QUIET_SECONDS
