"""Forge's end of a running sandbox: its pipes, and the lifeline to its supervisor."""

import atexit
import io
import marshal
import os
import selectors
import socket
import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from forge.protocol.errors import Code, ForgeError
from forge.sandbox.supervisor.plan import KILLED, Plan

MAX_OUTPUT = 16 * 2**20
KILL_SECONDS = 10
_CHUNK = 2**16
_MOST_IDLE = 4

Stdio = int | IO[Any] | socket.socket | None


@dataclass(frozen=True)
class Completed:
    returncode: int
    """As a shell reports it: 128 plus the signal's number for a command that was killed."""
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    overflowed: bool = False
    """The command wrote more than `max_output` bytes to one stream. It was killed, and the start is kept."""


class _Launcher:
    """One small Python process forks the supervisors, which is far cheaper than starting them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: subprocess.Popen[bytes] | None = None
        self._hiring: socket.socket
        self._idle: list[socket.socket] = []
        atexit.register(self._stop)
        # Two processes that shared a supervisor would wait for each other's commands.
        os.register_at_fork(after_in_child=self._dismiss_idle)

    def submit(self, fds: list[int]) -> socket.socket:
        """Returns the line to the supervisor that got the request. It exits when that is closed."""
        with self._lock:
            # The one that came back last may still be clearing up.
            while len(self._idle) > 1:
                supervisor = self._idle.pop(0)
                with suppress(OSError):  # it has retired, or been killed
                    socket.send_fds(supervisor, [b"."], fds)
                    return supervisor
                supervisor.close()
            if self._server is None or self._server.poll() is not None:
                self._stop()
                self._start()
            supervisor, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(supervisor, [b"."], fds)
                socket.send_fds(self._hiring, [b"."], [theirs.fileno()])
            return supervisor

    def take_back(self, supervisor: socket.socket) -> None:
        with self._lock:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(socket.socket(fileno=supervisor.detach()))

    def _dismiss_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _start(self) -> None:
        code = "import sys; sys.path.append(sys.argv[1]); from supervisor.server import serve; serve()"
        self._hiring, theirs = socket.socketpair()
        with theirs:
            self._server = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    "-X",
                    f"utf8={sys.flags.utf8_mode}",
                    "-c",
                    code,
                    os.path.dirname(__file__),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def _stop(self) -> None:
        self._dismiss_idle()
        if self._server:
            self._hiring.close()
            self._server.kill()
            self._server.wait()


_launcher = _Launcher()


class _Pipe(io.FileIO):
    """Stays readable after `kill()`, for a dead command's last words, so being dropped while open is no mistake."""

    def __del__(self) -> None:
        self.close()


class Process:
    """The supervisor ends the command's whole tree when the lifeline closes: on `kill()`, when this object is
    dropped, or when Forge dies. Once nothing is left it answers with one byte, the exit status."""

    def __init__(self, plan: Plan, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> None:
        self._lock = threading.RLock()
        self._using_pipes = threading.RLock()
        self._returncode: int | None = None
        try:
            with ExitStack() as lent:
                self._lifeline, theirs = socket.socketpair()
                self._lifeline.setblocking(True)
                weakref.finalize(self, self._lifeline.close)
                fds = [lent.enter_context(theirs).fileno()]
                self.stdin = _connect(stdin, 0, fds, lent)
                self.stdout = _connect(stdout, 1, fds, lent)
                self.stderr = _connect(fds[-1] if stderr == subprocess.STDOUT else stderr, 2, fds, lent)
                self._supervisor = _launcher.submit(fds)
                weakref.finalize(self, self._supervisor.close)
            data = marshal.dumps(vars(plan))
            self._lifeline.sendall(len(data).to_bytes(4) + data)
        except OSError as error:
            raise ForgeError(Code.SANDBOX_VIOLATION, f"Cannot start a sandbox: {error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        with self._using_pipes:
            for pipe in (self.stdin, self.stdout, self.stderr):
                if pipe:
                    pipe.close()

    def poll(self) -> int | None:
        """The exit status, once the command and all that it started are gone."""
        return self._await_status(0)

    def watch(self) -> socket.socket | None:
        """A socket, for the caller to close, that becomes readable when the command ends. None if it has ended."""
        with self._lock:
            # A copy, because another thread's kill() closes the original.
            return self._lifeline.dup() if self._returncode is None else None

    def kill(self) -> None:
        with self._lock:
            if self._returncode is None:
                with suppress(OSError):  # macOS refuses if the supervisor has gone already
                    self._lifeline.shutdown(socket.SHUT_WR)
                if self._await_status(KILL_SECONDS) is None:
                    self._finish(KILLED)

    def communicate(self, input: bytes, timeout: float, max_output: int = MAX_OUTPUT) -> Completed:
        """Send `input`, collect the output until the command ends or a limit is passed, and leave nothing running."""
        with self._using_pipes, self:
            output = {pipe: bytearray() for pipe in (self.stdout, self.stderr) if pipe and not pipe.closed}
            timed_out = self._exchange(memoryview(input), output, time.monotonic() + timeout, max_output)
            self.kill()
            for pipe, data in output.items():
                while len(data) <= max_output and (chunk := pipe.read(_CHUNK)):
                    data += chunk
        stdout, stderr = (bytes(output[p][:max_output]) if p in output else b"" for p in (self.stdout, self.stderr))
        assert self._returncode is not None
        return Completed(self._returncode, stdout, stderr, timed_out, _overflowed(output, max_output))

    def _exchange(self, unsent: memoryview, output: dict[io.FileIO, bytearray], deadline: float, limit: int) -> bool:
        """Whether it was the deadline that ended the exchange."""
        with selectors.DefaultSelector() as selector, ExitStack() as stack:
            for pipe in output:
                os.set_blocking(pipe.fileno(), False)
                selector.register(pipe, selectors.EVENT_READ, pipe)
            if self.stdin and not self.stdin.closed:
                os.set_blocking(self.stdin.fileno(), False)
                selector.register(self.stdin, selectors.EVENT_WRITE, self.stdin)
            if (ending := self.watch()) is None:
                return False
            selector.register(stack.enter_context(ending), selectors.EVENT_READ)
            while self._returncode is None and not _overflowed(output, limit):
                left = deadline - time.monotonic()
                for key, _ in selector.select(min(left, 1)):
                    if (pipe := key.data) is None:
                        return False
                    if pipe is self.stdin:
                        try:
                            unsent = unsent[pipe.write(unsent[:_CHUNK]) or 0 :]
                        except BrokenPipeError:
                            unsent = unsent[:0]
                        if not unsent:
                            selector.unregister(pipe)
                            pipe.close()
                    elif chunk := pipe.read(_CHUNK):
                        output[pipe] += chunk
                    elif chunk is not None:
                        selector.unregister(pipe)
                if left <= 0:
                    return True
        return False

    def _await_status(self, seconds: float) -> int | None:
        with self._lock:
            if self._returncode is None:
                self._lifeline.settimeout(seconds)
                try:
                    status = self._lifeline.recv(1)
                except BlockingIOError, TimeoutError:
                    return None
                except ConnectionError:
                    status = b""
                if status:
                    _launcher.take_back(self._supervisor)
                self._finish(status[0] if status else KILLED)
            return self._returncode

    def _finish(self, returncode: int) -> None:
        self._returncode = returncode
        self._lifeline.close()
        self._supervisor.close()


def _overflowed(output: dict[io.FileIO, bytearray], limit: int) -> bool:
    return any(len(data) > limit for data in output.values())


def _connect(stdio: Stdio, number: int, fds: list[int], lent: ExitStack) -> io.FileIO | None:
    """Add the command's end of stream `number` to `fds`, and return Forge's end if it is a pipe."""
    ours = None
    if stdio == subprocess.PIPE:
        read, write = os.pipe()
        ours, fd = (_Pipe(write, "w"), read) if number == 0 else (_Pipe(read, "r"), write)
        lent.callback(os.close, fd)
    elif stdio == subprocess.DEVNULL:
        fd = os.open(os.devnull, os.O_RDWR)
        lent.callback(os.close, fd)
    elif stdio is None:
        fd = number
    else:
        fd = stdio if isinstance(stdio, int) else stdio.fileno()
    fds.append(fd)
    return ours
