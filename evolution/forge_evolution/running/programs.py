"""The python and command runners: the user's program runs in a sandbox, and reaches a model through the gateway."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from forge.protocol.files import Files
from forge.protocol.provider import ProviderConfig
from forge.providers.gateway import Gateway, Grant
from forge.sandbox import Profile
from forge.workers.worker import Answer, Function, Worker
from forge_evolution.judge import Judge
from forge_evolution.running.access import declared_access
from forge_evolution.running.bench import CORES, Bench, Pool
from forge_evolution.running.commands import execute, located, printed
from forge_evolution.running.runner import Output, metered


class Program(Protocol):
    """One seat's way to run a case."""

    async def start(self) -> object:
        """Start-up that should not count as a case's time."""

    async def answer(self, inputs: dict[str, Any]) -> Answer: ...


class ProgramRunner:
    def __init__(
        self, bench: Bench, judge: Judge, files: Files, gateway: Gateway, side: str, provider: ProviderConfig | None
    ) -> None:
        self._bench, self._judge, self._gateway, self._side = bench, judge, gateway, side
        settings = judge.suite.runner
        self._connected = bool(provider or settings.hosts)
        self._access = declared_access(bench, judge, files)
        self._python = bench.interpreter(settings.python)
        self._folder = bench.folder({**judge.runner_files, **files})
        self._access.link(self._folder, bench.root)
        self.lanes = settings.processes or (min(provider.concurrency, 8) if provider else CORES)
        self._pool = Pool(self.lanes, self._seat)

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        return list(map(Answer, inputs))

    async def run(self, prepared: Any, repeat: int) -> Output:
        async with self._pool.borrow() as (grant, program):
            await program.start()
            grant.begin(side=self._side, repeat=repeat)
            start = time.monotonic()
            return metered(await program.answer(prepared), grant, start)

    def _seat(self) -> tuple[Grant, Program]:
        bench, connected, grant = self._bench, self._connected, self._gateway.grant()
        env = self._access.variables | (grant.env if connected else {})
        ports = (self._gateway.port,) if connected else ()
        profile = bench.profile(self._folder, self._python, self._access.readable, env, ports)
        if function := self._judge.runner_function:
            return grant, _Function(bench.worker(profile, Function(self._python, *function), lambda: grant.waiting))
        return grant, _Command(bench, self._judge, profile, self._python, grant)


class _Function:
    """One warm process for many cases."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def start(self) -> object:
        return await self._worker.start()

    async def answer(self, inputs: dict[str, Any]) -> Answer:
        return (await self._worker.call([[inputs]]))[0]


class _Command:
    """A new process for each case."""

    def __init__(self, bench: Bench, judge: Judge, profile: Profile, python: Path, grant: Grant) -> None:
        self._argv, self._profile = located(bench.root, judge, profile, python)
        self._sandbox, self._grant, self._timeout = bench.sandbox, grant, judge.suite.runner.timeout

    async def start(self) -> object:
        return None

    async def answer(self, inputs: dict[str, Any]) -> Answer:
        given, grant = json.dumps(inputs).encode() + b"\n", self._grant
        return printed(
            await execute(self._sandbox, self._argv, self._profile, given, self._timeout, lambda: grant.waiting)
        )
