"""Runs the system's ripgrep in the sandbox, and streams what it prints.

A program and not a library, because a walk by path names can be led astray by a folder that turns into a link, and
only the kernel can stop that. The bindings on PyPI fall short besides. The best, ripgrep-rs 0.5, cannot be stopped
or made to count, holds every match in memory, and reads no .gitignore outside a repository.
"""

import fcntl
import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shutil import which

from forge.protocol.errors import Code, ForgeError
from forge.sandbox import Profile
from forge.sandbox.profile import Access
from forge.sandbox.supervisor.plan import KILLED
from forge.tools.boundary import Boundary
from forge.tools.executor import ToolCallContext

SECONDS = 30
_CHUNK = 2**16
_LONGEST_RECORD = 2**20
_NARROW = "Narrow it with `path` or a file pattern."
# Without messages about single files, whatever comes on stderr is fatal, and too short to fill the pipe.
_ALWAYS = ("--no-config", "--no-messages", "--no-ignore-messages", "--no-mmap", "--null", "--color=never")
_WALK = ("--hidden", "--no-require-git", "--no-ignore-global", "--glob=!.git")


def locate(boundary: Boundary | None = None) -> str:
    """Never a program that a tool could have written."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if found := which("rg", path=folder):
            places = map(os.path.realpath, (folder, found))
            if not boundary or Access.WRITE not in map(boundary.access, places):
                return found
    raise ForgeError(
        Code.VALIDATION,
        "Glob and Grep need ripgrep, and there is no `rg` on PATH outside the workspace.",
        hint="Install it: `apt install ripgrep`, `dnf install ripgrep` or `brew install ripgrep`.",
        origin="tool",
    )


class Ripgrep:
    """The runs of one tool call, which share its time limit."""

    def __init__(self, context: ToolCallContext, folder: str) -> None:
        self.missed_files = False
        self._context, self._folder = context, folder
        self._program = locate(context.boundary)
        self._deadline = time.monotonic() + SECONDS

    def walk(self) -> list[str]:
        """The last arguments of a run over the whole folder, which then prints paths that start with `./`."""
        # The sandbox alone would not do: Landlock lets hidden names be listed.
        inside = os.path.join(self._folder, "")
        hidden = [path.removeprefix(inside) for path in self._context.boundary.hidden if path.startswith(inside)]
        return [*_WALK, *("--glob=!/" + re.sub(r"([^\w/])", r"\\\1", path) for path in hidden), "--", "./"]

    def records(self, arguments: Sequence[str], ending: re.Pattern[bytes]) -> Generator[list[bytes]]:
        """Batches of the output, split at `ending`: each path, then the groups of its ending. Close it after use."""
        rest = b""
        argv = [self._program, *_ALWAYS, *arguments]
        with self._context.sandbox().spawn(argv, self._profile(), stdin=subprocess.DEVNULL) as process:
            assert process.stdout
            for chunk in self._chunks(process.stdout.fileno()):
                *batch, rest = ending.split(rest + chunk)
                if len(rest) > _LONGEST_RECORD:
                    raise ForgeError(Code.VALIDATION, "A line is too long to show.", hint=_NARROW, origin="tool")
                yield batch
            done = process.communicate(b"", self._seconds_left())
        self._seconds_left()
        complaint = done.stderr.decode(errors="replace").strip().removeprefix("rg: ")
        if done.returncode == 2 and complaint:
            raise ForgeError(Code.VALIDATION, complaint, hint="The syntax is ripgrep's.", origin="tool")
        if done.returncode == KILLED:
            message = f"The search was killed. It may use {self._context.boundary.settings.memory_mb} MB of memory."
            raise ForgeError(Code.SANDBOX_VIOLATION, message, hint=_NARROW, origin="tool")
        if done.returncode > 2 or (done.returncode and complaint):
            message = f"{self._program} ended with status {done.returncode}. {complaint}".strip()
            raise ForgeError(Code.SANDBOX_VIOLATION, message, hint="Run `forge doctor`.", origin="tool")
        self.missed_files |= done.returncode == 2

    def _chunks(self, pipe: int) -> Iterator[bytes]:
        # ripgrep writes once for each file. Waking for every write would take a core from it, so output gathers.
        pause_ms = 15 if _enlarged(pipe) else 1
        output, end = select.poll(), select.poll()
        output.register(pipe, select.POLLIN)
        end.register(pipe, select.POLLHUP)
        while True:
            if output.poll(1000 * min(self._seconds_left(), 0.02)):
                if not (chunk := os.read(pipe, _CHUNK)):
                    return
                yield chunk
                if len(chunk) < _CHUNK:
                    end.poll(pause_ms)

    def _seconds_left(self) -> float:
        self._context.cancellation.check()
        if (left := self._deadline - time.monotonic()) <= 0:
            message = f"The search took more than {SECONDS} seconds."
            raise ForgeError(Code.DEADLINE_EXCEEDED, message, hint=_NARROW, origin="tool")
        return left

    def _profile(self) -> Profile:
        boundary = self._context.boundary
        commands = boundary.profile(self._folder)
        readable = (*commands.readable, *commands.writable, Path(self._program))
        if all(path.startswith("/usr/") for path in (self._program, os.path.realpath(self._program))):
            # The system's own needs none of the user's toolchains, each of which costs a mount.
            readable = tuple(path for path in readable if boundary.access(str(path)) is not Access.HIDDEN)
        return replace(commands, readable=readable, writable=(), network=False)


def _enlarged(pipe: int) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):  # the user's allowance of pipe memory is spent
            return bool(fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20))
    return False
