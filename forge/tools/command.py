"""One running command: a thread that drains it, and ways to wait for it, type into it and end it."""

import os
import select
import subprocess
import termios
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from forge.sandbox import Sandbox
from forge.tools.boundary import Boundary
from forge.tools.cancellation import Cancellation
from forge.tools.output import Excerpt, Output, decoder
from forge.tools.protection import reserved

MOST_DELTAS = 10_000
MOST_STREAMED = 4 * 2**20
_CHUNK = 2**16
_WINDOW = (40, 160)


class Command:
    """The sandbox's supervisor ends the whole process tree when the command exits or is killed."""

    def __init__(
        self, sandbox: Sandbox, argv: list[str], boundary: Boundary, cwd: str, tty: bool, emit: Callable[[str], None]
    ) -> None:
        self.tty = tty
        self.started = time.monotonic()
        self.exit_code: int | None = None
        """Set once all output has been read and nothing is left running."""
        self._changed = threading.Condition()
        self._output = Output()
        self.stream_to(emit)
        with ExitStack() as held, ExitStack() as lent:
            for path in boundary.reservations() if sandbox.name != "off" else ():
                held.enter_context(reserved(path))
            self._fd, theirs = os.openpty() if tty else os.pipe()
            held.callback(os.close, self._fd)
            lent.callback(os.close, theirs)
            if tty:
                termios.tcsetwinsize(self._fd, _WINDOW)
            os.set_blocking(self._fd, False)
            stdin = theirs if tty else subprocess.DEVNULL
            self._process = held.enter_context(
                sandbox.spawn(argv, boundary.profile(cwd), stdin=stdin, stdout=theirs, stderr=theirs, terminal=tty)
            )
            self._held = held.pop_all()
        threading.Thread(target=self._drain, daemon=True).start()

    def stream_to(self, emit: Callable[[str], None]) -> None:
        """Each call that attends to the command has an allowance of live output of its own."""
        self._emit, self._deltas, self._streamed = emit, 0, 0

    def wait(self, seconds: float, cancellation: Cancellation) -> None:
        """A cancellation, or an interrupt, ends the command before it is raised."""
        try:
            with cancellation.calling(self._wake), self._changed:
                self._changed.wait_for(lambda: self.exit_code is not None or cancellation.reason, seconds)
            if self.exit_code is None:
                cancellation.check()
        except BaseException:
            self.kill()
            raise

    def type(self, data: bytes, deadline: float, cancellation: Cancellation) -> int:
        """How many bytes the terminal took."""
        sent = 0
        with self._changed:
            while sent < len(data) and self.exit_code is None and not cancellation.reason:
                try:
                    sent += os.write(self._fd, data[sent : sent + _CHUNK])
                except OSError:  # it is full, or closing
                    if time.monotonic() > deadline:
                        break
                    self._changed.wait(0.002)
        return sent

    def take(self, tokens: int) -> tuple[Excerpt, int | None]:
        with self._changed:
            return self._output.take(tokens, last=self.exit_code is not None), self.exit_code

    def kill(self) -> None:
        self._process.kill()
        with self._changed:
            self._changed.wait_for(lambda: self.exit_code is not None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _drain(self) -> None:
        live = decoder()
        try:
            if ending := self._process.watch():
                with ending:
                    events = select.poll()
                    events.register(self._fd, select.POLLIN)
                    events.register(ending, select.POLLIN)
                    while ending.fileno() not in dict(events.poll()):
                        if self._read(live.decode) == b"":
                            events.unregister(self._fd)
            self._process.kill()
            # No writer is left, so this ends without waiting for an end of file.
            while self._read(live.decode):
                pass
        finally:
            with self._changed:
                self._held.close()
                self.exit_code = self._process.poll()
                self._changed.notify_all()

    def _read(self, decode: Callable[[bytes], str]) -> bytes | None:
        chunk = b""
        with suppress(OSError):  # a terminal reports its end as an error
            try:
                chunk = os.read(self._fd, _CHUNK)
            except BlockingIOError:
                return None
        with self._changed:
            self._output.add(chunk)
        if self._deltas < MOST_DELTAS and self._streamed < MOST_STREAMED and (text := decode(chunk)):
            self._deltas += 1
            self._streamed += len(chunk)
            self._emit(text)
        return chunk
