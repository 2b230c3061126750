"""What one sandboxed process may ask of the gateway, and what each of its cases used."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from forge.protocol.errors import ForgeError
from forge.providers.dialects import Json, Request
from forge.providers.models import Models
from forge.providers.peer import Peer, Refusal
from forge.providers.reply import Reply

MAX_CALLS_PER_CASE = 200


@dataclass
class _Case:
    side: str
    repeat: int
    most_calls: int
    replies: list[Reply] = field(default_factory=list)
    error: ForgeError | None = None
    asked: Counter[str] = field(default_factory=Counter)
    outstanding: set[asyncio.Task[Any]] = field(default_factory=set)
    waited: float = 0.0
    waiting_since: float = 0.0


class Grant:
    def __init__(self, env: dict[str, str], revoke: Callable[[], None]) -> None:
        self.env = env
        self.held = Counter[Peer]()
        self._revoke = revoke
        self._case: _Case | None = None

    def begin(self, *, side: str, repeat: int, most_calls: int = MAX_CALLS_PER_CASE) -> None:
        self._leave()
        self._case = _Case(side, repeat, most_calls)

    def end(self) -> list[Reply]:
        """Raises what the provider or budget did, since a program that swallows the error would pass off a guess."""
        case = self._leave()
        if case and case.error:
            raise case.error
        return case.replies if case else []

    @property
    def waiting(self) -> float:
        """Seconds of this case during which a model call was outstanding."""
        if (case := self._case) is None:
            return 0.0
        return case.waited + (time.monotonic() - case.waiting_since if case.outstanding else 0)

    def close(self) -> None:
        self._leave()
        self._revoke()

    def fail(self, error: ForgeError) -> Refusal:
        """Leaves the current case without a result, and gives the answer for the program."""
        if self._case is not None:
            self._case.error = self._case.error or error
        return Refusal(502, f"{error.message} {error.hint}")

    async def ask(self, models: Models, provider: str, request: Request) -> Json:
        case, task = self._case, asyncio.current_task()
        if case is None or task is None:
            raise Refusal(403, "Model calls are allowed only while a case runs, not at start-up or afterwards.")
        if case.error:
            raise self.fail(case.error)
        if case.asked.total() >= case.most_calls:
            raise Refusal(403, f"A case may make at most {case.most_calls} model calls.")
        if not case.outstanding:
            case.waiting_since = time.monotonic()
        case.outstanding.add(task)
        try:
            reply, body = await models.relay(provider, request, side=case.side, repeat=case.repeat, asked=case.asked)
        except ForgeError as error:
            raise self.fail(error) from None
        finally:
            case.outstanding.discard(task)
            if not case.outstanding:
                case.waited += time.monotonic() - case.waiting_since
        case.replies.append(reply)
        return body

    def _leave(self) -> _Case | None:
        """Calls that outlive their case would be paid for and counted nowhere."""
        case, self._case = self._case, None
        for task in case.outstanding if case else ():
            task.cancel()
        return case
