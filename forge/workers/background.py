"""An event loop on a thread of its own, for the processes and connections that outlast a tool call."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import closing
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.tools.cancellation import Cancellation


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._open, self._lock = True, threading.Lock()
        self._done = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="forge-extensions", daemon=True)
        self._thread.start()

    def run[Value](self, work: Callable[[], Awaitable[Value]], cancellation: Cancellation | None = None) -> Value:
        """Waits for `work`, which has cleaned up after itself by the time that a cancellation is raised."""
        stop = cancellation or Cancellation()

        async def watched() -> Value:
            task = asyncio.ensure_future(work())
            with stop.calling(lambda: self._loop.call_soon_threadsafe(task.cancel)):
                return await task

        with self._lock:
            if not self._open:
                raise _closed()
            running: Future[Value] = asyncio.run_coroutine_threadsafe(watched(), self._loop)
        try:
            return running.result()
        except CancelledError:
            stop.check()
            raise _closed() from None
        finally:
            running.cancel()

    def stop(self, work: Callable[[], Awaitable[object]]) -> None:
        """As `run`, for work that closing has done already."""
        if self._open:
            self.run(work)

    def close(self) -> None:
        """Cancels every task, and waits for them."""
        with self._lock:
            if self._open:
                self._open = False
                self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    def _serve(self) -> None:
        asyncio.run(self._done.wait(), loop_factory=lambda: self._loop)


def run_blocking[Value](work: Coroutine[Any, Any, Value]) -> Value:
    """`asyncio.run`, which also works on a thread that has a loop already, as a notebook's does."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with closing(Background()) as background:
            return background.run(lambda: work)
    return asyncio.run(work)


def _closed() -> ForgeError:
    return ForgeError(Code.CANCELLED, "The runtime was closed.", origin="tool")
