"""What every backend shares. A backend only says how a command is confined; the supervisor does the rest."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
lazy from tempfile import gettempdir

from forge.protocol.errors import Code, ForgeError
from forge.sandbox.process import MAX_OUTPUT, Completed, Process, Stdio
from forge.sandbox.profile import Profile, View
from forge.sandbox.supervisor.plan import Plan

PROBE_SECONDS = 20
_RESOLVER = ("/etc/resolv.conf", "/etc/gai.conf", "/etc/services")


class Sandbox(ABC):
    name: str
    system: tuple[str, ...]
    """The system's programs and libraries, which every command may read."""
    remedy: str
    """How to make this backend available."""

    @abstractmethod
    def missing(self) -> str | None:
        """What this machine lacks, as far as can be told without running anything."""

    @abstractmethod
    def confine(self, plan: Plan, view: View) -> None:
        """Change a plan that would run the command bare into one that runs it confined."""

    def spawn(
        self,
        argv: Sequence[str | Path],
        profile: Profile,
        *,
        stdin: Stdio = subprocess.PIPE,
        stdout: Stdio = subprocess.PIPE,
        stderr: Stdio = subprocess.PIPE,
        terminal: bool = False,
    ) -> Process:
        """Returns before the command has started. If it cannot start, it exits non-zero and says why on stderr.

        With `terminal`, `stdin` is a new pseudo-terminal, and becomes the command's controlling one.
        """
        words = [os.fspath(word) for word in argv]
        _check(words, profile)
        scratch = Path(gettempdir()).resolve() / f"forge-sandbox-{os.urandom(8).hex()}"
        view = View(profile, (*self.system, *(_RESOLVER if profile.network else ())), scratch)
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(scratch), "TMPDIR": str(scratch)}
        ports = [] if profile.network else list(profile.ports)
        plan = Plan(words, {**env, **profile.env}, view.cwd, str(scratch), profile.memory_mb, ports)
        plan.network, plan.terminal = profile.network, terminal
        self.confine(plan, view)
        return Process(plan, stdin, stdout, stderr)

    def run(
        self,
        argv: Sequence[str | Path],
        profile: Profile,
        *,
        input: bytes = b"",
        timeout: float,
        max_output: int = MAX_OUTPUT,
    ) -> Completed:
        with self.spawn(argv, profile) as process:
            return process.communicate(input, timeout, max_output)

    def probe(self) -> str | None:
        """None if a command runs here, else why not."""
        if reason := self.missing():
            return reason
        done = self.run(["/bin/sh", "-c", ":"], Profile(cwd=Path("/usr")), timeout=PROBE_SECONDS)
        if done.returncode == 0:
            return None
        return done.stderr.decode(errors="replace").strip() or f"a test command ended with status {done.returncode}"


def _check(argv: list[str], profile: Profile) -> None:
    # Bubblewrap's options are separated by NUL, so one inside a value would start an option of its own.
    paths = map(str, (profile.cwd, *profile.readable, *profile.writable, *profile.hidden))
    if not argv or any("\0" in text for text in (*argv, *paths, *profile.env, *profile.env.values())):
        problem = "the command is empty, or an argument, path or variable holds a NUL character"
    elif names := [name for name in profile.env if not name or "=" in name]:
        problem = f"'{names[0]}' is not a name for an environment variable"
    elif ports := [port for port in profile.ports if not 0 < port < 65536]:
        problem = f"port {ports[0]} is not between 1 and 65535"
    elif profile.memory_mb < 1:
        problem = f"the memory limit is {profile.memory_mb} MB and must be at least 1"
    else:
        return
    raise ForgeError(Code.VALIDATION, f"Cannot start a sandbox: {problem}.")
