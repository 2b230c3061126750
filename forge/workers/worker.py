"""The trusted end: keeps a sandboxed function warm, and survives whatever it does."""

import asyncio
import json
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.sandbox import Profile, Sandbox

PACKAGE = Path(__file__).parents[1]
"""Must be readable in the worker's profile."""

MAX_FRAME = 16 * 2**20
_START_SECONDS = 60

_decode = json.JSONDecoder(parse_constant=str).decode


@dataclass(frozen=True)
class Function:
    python: Path
    file: str
    name: str
    setup: Sequence[Any] | None = None


class Answer(NamedTuple):
    """A failure here is the function's own doing. A sandbox that cannot start is a ForgeError instead."""

    value: Any = None
    error: str | None = None
    invalid: bool = False
    lost: bool = False


class Worker:
    """Serves one `call` at a time. `excused` says how much of the running call was spent waiting on others."""

    def __init__(
        self,
        sandbox: Sandbox,
        profile: Profile,
        function: Function,
        timeout: float,
        excused: Callable[[], float] = lambda: 0.0,
    ) -> None:
        self._sandbox, self._profile, self._function = sandbox, profile, function
        self._timeout, self._excused = timeout, excused
        self._running: ExitStack | None = None
        self._unloadable: Answer | None = None

    async def call(self, calls: Sequence[Sequence[Any]]) -> list[Answer]:
        """One answer for each list of arguments. A crash or a timeout costs only the call that caused it."""
        answers: list[Answer] = []
        while len(answers) < len(calls):
            if failure := await self.start():
                return answers + [failure] * (len(calls) - len(answers))
            self._send(calls[len(answers) :])
            answers += await self._receive(len(calls) - len(answers), self._timeout)
        return answers

    async def start(self) -> Answer | None:
        """Has the function loaded, or says why it cannot be."""
        if self._running or self._unloadable:
            return self._unloadable
        self._running = running = ExitStack()
        complaints = running.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=MAX_FRAME)
            running.callback(self._writer.transport.abort)
            argv = [str(self._function.python), "-I", "-B", "-X", "utf8", str(PACKAGE / "workers" / "host.py")]
            running.enter_context(
                self._sandbox.spawn(
                    argv, self._profile, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=complaints.fileno()
                )
            )
        try:
            greeting = json.loads(await asyncio.wait_for(self._reader.readline(), _START_SECONDS))
        except ValueError, OSError:
            complaints.seek(0)
            reason = complaints.read(2000).decode(errors="replace").strip()
            self.close()
            raise ForgeError(
                Code.WORKER_LOST,
                f"{self._function.python} did not start in the {self._sandbox.name} sandbox. {reason}".strip(),
                hint="Run `forge doctor`.",
                origin="worker",
            ) from None
        require_format("The worker", greeting["version"]["major"], 1)
        self._send({"file": self._function.file, "function": self._function.name, "setup": self._function.setup})
        (loaded,) = await self._receive(1, max(self._timeout, _START_SECONDS))
        if loaded.error:
            self.close()
            self._unloadable = loaded
        return self._unloadable

    def close(self) -> None:
        if self._running:
            self._running.close()
            self._running = None

    def _send(self, frame: object) -> None:
        self._writer.write(json.dumps(frame).encode() + b"\n")

    async def _receive(self, count: int, timeout: float) -> list[Answer]:
        """Fewer than `count` if the process is lost. The last answer then says how."""
        answers: list[Answer] = []
        try:
            async with deadline(timeout, self._excused) as restart:
                while len(answers) < count and (line := await self._reader.readline()):
                    frame = _decode(line.decode())
                    failed = "error" in frame
                    answers.append(
                        Answer(None, str(frame["error"]), frame["invalid"] is True)
                        if failed
                        else Answer(frame["value"])
                    )
                    restart()
            if len(answers) == count:
                return answers
            failure = "the process died"
        except TimeoutError:
            failure = f"timed out after {timeout:g} s"
        except OSError:
            failure = "the process died"
        except ValueError, KeyError, TypeError, RecursionError:
            failure = f"the result was malformed, or over {MAX_FRAME // 2**20} MB"
        self.close()
        return [*answers, Answer(error=failure, lost=True)]


@asynccontextmanager
async def deadline(seconds: float, excused: Callable[[], float]) -> AsyncIterator[Callable[[], None]]:
    """Raises TimeoutError after `seconds`, not counting time that is excused. Yields a way to start counting afresh."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    alarm: asyncio.TimerHandle

    def restart() -> None:
        nonlocal start
        start = loop.time()

    def check() -> None:
        nonlocal alarm
        due = start + seconds + excused()
        if loop.time() < due:
            alarm = loop.call_at(due + 0.01, check)
        else:
            limit.reschedule(0)

    async with asyncio.timeout(None) as limit:
        alarm = loop.call_later(seconds, check)
        try:
            yield restart
        finally:
            alarm.cancel()
