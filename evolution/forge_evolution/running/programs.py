"""The python and command runners: the user's program runs in a sandbox, and reaches a model through the gateway."""

import asyncio
import json
import math
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, covers
from forge.providers.gateway import Gateway, Grant
from forge.sandbox import Profile
from forge.workers.worker import Answer, Function, Worker, deadline
from forge_evolution.judge import Judge
from forge_evolution.running.access import declared_access
from forge_evolution.running.bench import CORES, Bench, Pool
from forge_evolution.running.runner import MAX_OUTPUT, Output


class Program(Protocol):
    """One seat's way to run a case."""

    async def start(self) -> object:
        """Start-up that should not count as a case's time."""

    async def answer(self, inputs: dict[str, Any]) -> Answer: ...


class ProgramRunner:
    def __init__(self, bench: Bench, judge: Judge, files: Files, gateway: Gateway, side: str) -> None:
        self._bench, self._judge, self._gateway, self._side = bench, judge, gateway, side
        self._settings = settings = judge.suite.runner
        self._access = declared_access(bench, judge, files)
        self._python = bench.interpreter(settings.python)
        self._folder = bench.folder({**judge.runner_files, **files})
        for path in self._access.readable:
            # A program finds node_modules and the like where they lie in the workspace.
            link = self._folder / path.relative_to(bench.root) if path.is_relative_to(bench.root) else None
            if link and not any(way.is_symlink() for way in (link, *link.parents)) and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        provider = judge.providers.get(settings.provider_name or "")
        self.lanes = settings.processes or (min(provider.concurrency, 8) if provider else CORES)
        self._pool = Pool(self.lanes, self._seat)

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        return list(map(Answer, inputs))

    async def run(self, prepared: Any, repeat: int) -> Output:
        async with self._pool.borrow() as (grant, program):
            await program.start()
            grant.begin(side=self._side, repeat=repeat)
            start = time.monotonic()
            answer = await program.answer(prepared)
            # A cached reply arrives at once, so the time that the model once took stands in for the wait.
            own = max(0.0, time.monotonic() - start - grant.waiting)
            replies = grant.end()
        output = Output(seconds=own + sum(reply.seconds for reply in replies), replies=replies)
        if answer.value is None:
            return output._replace(error=answer.error or "the function returned None")
        text = answer.value if isinstance(answer.value, str) else json.dumps(answer.value, ensure_ascii=False)
        return output._replace(text=text)

    def _seat(self) -> tuple[Grant, Program]:
        bench, settings, grant = self._bench, self._settings, self._gateway.grant()
        connected = settings.provider_name or settings.hosts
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
        name, *arguments = judge.runner_command
        if name in ("python", "python3"):
            program = python
        elif covers(judge.target.paths, name) or name in judge.runner_files:
            program = profile.cwd / name
        elif found := shutil.which(bench.root / name if "/" in name else name):
            program = Path(found).absolute()
            profile = replace(profile, readable=(*profile.readable, program))
        else:
            message = f"{judge.suite_file}: runner.command starts with '{name}', which is not a program here."
            raise ForgeError(Code.VALIDATION, message, hint="Install it, or correct its name.")
        path = os.pathsep.join([str(python.parent), str(program.parent), "/usr/local/bin", "/usr/bin", "/bin"])
        self._argv = [str(program), *arguments]
        self._profile = replace(profile, env={"PATH": path, "PYTHONDONTWRITEBYTECODE": "1", **profile.env})
        self._sandbox, self._grant, self._timeout = bench.sandbox, grant, judge.suite.runner.timeout
        self._thread = bench.enter_context(ThreadPoolExecutor(1))

    async def start(self) -> object:
        return None

    async def answer(self, inputs: dict[str, Any]) -> Answer:
        with self._sandbox.spawn(self._argv, self._profile) as process:
            work = self._thread.submit(process.communicate, json.dumps(inputs).encode() + b"\n", math.inf, MAX_OUTPUT)
            try:
                async with deadline(self._timeout, lambda: self._grant.waiting):
                    done = await asyncio.wrap_future(work)
            except TimeoutError:
                return Answer(error=f"timed out after {self._timeout:g} s")
        if done.overflowed:
            return Answer(error=f"it printed over {MAX_OUTPUT // 2**20} MB")
        if done.returncode:
            return Answer(
                error=f"exit status {done.returncode}: {done.stderr[-1000:].decode(errors='replace').strip()}"
            )
        return Answer(done.stdout.decode(errors="replace").removesuffix("\n"))
