"""The sandboxes of one evaluation: what each may see, and the scratch folders that they run in."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from forge.protocol.files import Files
from forge.sandbox import Profile, select
from forge.workers.confinement import code_profile, interpreter
from forge.workers.worker import Function, Worker
from forge.workspace.layout import Workspace
from forge.workspace.restore import materialize
from forge_evolution.running.settings import RunnerSettings

CORES = min(os.cpu_count() or 1, 4)


class Bench(ExitStack):
    """Leaving it ends every process and removes every folder."""

    def __init__(self, workspace: Workspace, sandbox: str, limits: RunnerSettings) -> None:
        super().__init__()
        self.root = workspace.root
        self.sandbox = select(os.environ.get("FORGE_SANDBOX") or sandbox)
        self.private = (workspace.store_path.parent, workspace.cache_path, Path(__file__).parents[1])
        """These hold expected answers, the other side's replies, or the controller."""
        self.environ: Mapping[str, str] = os.environ
        """Where the variables that a suite grants come from."""
        self._limits = limits

    def folder(self, files: Files) -> Path:
        """Lasts as long as the bench."""
        return self.enter_context(self.scratch(files))

    @contextmanager
    def scratch(self, files: Files) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="forge-", ignore_cleanup_errors=True) as name:
            materialize(folder := Path(name).resolve(), files)
            yield folder

    def interpreter(self, named: str | None) -> Path:
        return interpreter(self.root, named)

    def profile(
        self,
        folder: Path,
        python: Path,
        readable: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        ports: tuple[int, ...] = (),
    ) -> Profile:
        # A workspace may lie under a path that every sandbox can read, such as /usr/src/app.
        plain = code_profile(folder, python, (self.root, *self.private), self._limits.memory_mb)
        return replace(plain, readable=(*plain.readable, *readable), env=env or {}, ports=ports)

    def worker(self, profile: Profile, function: Function, excused: Callable[[], float] = lambda: 0.0) -> Worker:
        worker = Worker(self.sandbox, profile, function, self._limits.timeout, excused)
        self.callback(worker.close)
        return worker


class Pool[Member]:
    """Lends up to `size` members, and makes one only when all that exist are busy."""

    def __init__(self, size: int, make: Callable[[], Member]) -> None:
        self._room = asyncio.Semaphore(size)
        self._make = make
        self._idle: list[Member] = []

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Member]:
        async with self._room:
            member = self._idle.pop() if self._idle else self._make()
            yield member
            self._idle.append(member)
