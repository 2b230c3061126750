"""A request to stop, which any thread can make and a waiting tool hears at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from forge.protocol.errors import Code, ForgeError


class Cancellation:
    def __init__(self) -> None:
        self.reason: Code | None = None
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], object]] = []

    def cancel(self, reason: Code = Code.CANCELLED) -> None:
        with self._lock:
            if self.reason is None:
                self.reason = reason
                for listener in self._listeners:
                    listener()

    def check(self) -> None:
        if self.reason is Code.DEADLINE_EXCEEDED:
            raise ForgeError(self.reason, "The call passed its deadline.", origin="tool")
        if self.reason:
            raise ForgeError(self.reason, "The call was cancelled.", origin="tool")

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """`listener` must return at once. It is called on a cancellation that came before the block, too."""
        with self._lock:
            self._listeners.append(listener)
            if self.reason:
                listener()
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)
