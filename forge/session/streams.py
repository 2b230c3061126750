"""Live text on its way into a log: redacted, and gathered so that a token does not cost an event."""

import asyncio
from collections.abc import Callable

from forge.session.redaction import Redactor

GATHER_SECONDS = 0.03
_PIECE = 2**13


class Stream:
    def __init__(self, redactor: Redactor, emit: Callable[[str], object], most: float = float("inf")) -> None:
        """After `most` characters, text is only kept."""
        self._redactor, self._emit, self._room = redactor, emit, most
        self._waiting: list[str] = []
        self._said: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def add(self, text: str) -> None:
        if not self._closed:
            self._waiting.append(text)
            if self._timer is None:
                self._pass_on()

    def close(self) -> str | None:
        """All of the text, if it was too much to emit."""
        if self._timer:
            self._timer.cancel()
        self._closed = True
        text, self._waiting = "".join(self._waiting), []
        self._say(text)
        return "".join(self._said) if self._room < 0 else None

    def _pass_on(self) -> None:
        text = "".join(self._waiting)
        settled = self._redactor.settled(text)
        self._waiting = [text[settled:]]
        self._say(text[:settled])
        self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._pass_on) if settled else None

    def _say(self, text: str) -> None:
        self._said.append(text := self._redactor.text(text))
        shown = text[: int(max(0, min(len(text), self._room)))]
        self._room -= len(text)
        for start in range(0, len(shown), _PIECE):
            self._emit(shown[start : start + _PIECE])
