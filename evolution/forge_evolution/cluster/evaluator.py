"""A node's end of one evaluation: runs both versions on each case that it is handed, sandboxed as they are locally.

`forge worker` starts this for each controller, with the conversation as its stdin.
"""

import asyncio
import json
import platform
import signal
import socket
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import forge
from forge.cluster.peer import Channel, Frame, Handlers, Peer
from forge.protocol.errors import Code, ForgeError
from forge.workers.worker import Answer
from forge.workspace.layout import Workspace
from forge_evolution.cluster.brief import Fetcher, read_brief, read_case
from forge_evolution.cluster.outputs import write_output
from forge_evolution.cluster.relay import RelayedModels
from forge_evolution.running import environment
from forge_evolution.running.bench import Bench
from forge_evolution.running.engine import open_runners
from forge_evolution.running.job import CANDIDATE, SIDES, Job
from forge_evolution.running.runner import Output
from forge_evolution.running.trials import together


def serve_evaluator(offer: str) -> int:
    asyncio.run(Evaluator(**json.loads(offer)).serve(socket.socket(fileno=sys.stdin.fileno())))
    return 0


class Evaluator:
    def __init__(self, slots: int, allowed: list[str]) -> None:
        self._slots, self._allowed = slots, allowed
        self._held = AsyncExitStack()
        self._preparing = asyncio.Lock()

    async def serve(self, connection: socket.socket) -> None:
        handlers: Handlers = {"begin": self.begin, "check": self.check, "run": self.run}
        channel = await Channel.over(connection)
        # A service manager stops every process of a node at once. Hang up, report none of their deaths, and tidy.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, channel.close)
        self._controller = controller = Peer(channel, "the controller", handlers)
        self._fetcher = Fetcher(lambda wanted: controller.call("pieces", wanted=wanted))
        async with self._held:
            self._held.enter_context(connection)
            await controller.lost.wait()
            await controller.close()

    async def begin(self, brief: Frame) -> Frame:
        if brief["forge"] != forge.__version__:
            message = f"It has Forge {forge.__version__}, and the controller {brief['forge']}."
            raise ForgeError(Code.UNSUPPORTED_VERSION, message, hint="Install the same one on both.")
        job = await read_brief(brief, self._fetcher, Workspace(Path.cwd()), self._slots)
        settings = job.judge.suite.runner
        bench = self._held.enter_context(Bench(job.workspace, job.sandbox, settings))
        bench.environ = brief["variables"]
        self._require_fit(job, bench)
        models = RelayedModels(job.providers, self._controller)
        self._runners = await open_runners(job, SIDES, bench, models, self._held)
        self._room = asyncio.Semaphore(lanes := self._runners[CANDIDATE].lanes)
        return {
            "slots": lanes,
            "python": platform.python_version(),
            "platform": environment.system(),
            "sandbox": bench.sandbox.name,
            "packages": environment.distributions(bench.interpreter(settings.python) if settings.python else None),
        }

    async def check(self, case: Frame) -> dict[str, str | None]:
        """Why a side cannot take the case at all."""
        return _invalid(await self._prepare(case))

    async def run(self, case: Frame, repeat: int, with_files: bool, go_on_without: list[str]) -> Frame:
        prepared = await self._prepare(case)
        invalid = _invalid(prepared)
        if invalid.keys() - set(go_on_without):
            return {"invalid": invalid}

        async def run_side(side: str) -> Frame:
            if error := prepared[side].error:
                return write_output(Output(error=error), with_files=False)
            async with self._room:
                output = await self._runners[side].run(prepared[side].value, repeat)
                try:
                    return write_output(output, with_files=with_files)
                finally:
                    output.release()

        return {"invalid": invalid, "outputs": dict(zip(SIDES, await together(map(run_side, SIDES)), strict=True))}

    async def _prepare(self, case: Frame) -> dict[str, Answer]:
        async with self._preparing:
            inputs = await read_case(case, self._fetcher)
            return {side: (await runner.prepare([inputs]))[0] for side, runner in self._runners.items()}

    def _require_fit(self, job: Job, bench: Bench) -> None:
        if job.sandbox not in ("auto", bench.sandbox.name):
            message = f"The evaluation asks for the sandbox '{job.sandbox}', and it has '{bench.sandbox.name}'."
            raise ForgeError(Code.SANDBOX_VIOLATION, message, hint="Start it without FORGE_SANDBOX.")
        # What this machine gives away is for its owner to say, not for a suite.
        runner = job.judge.suite.runner
        if extra := sorted({*runner.hosts, *runner.read_only, *filter(None, [runner.python])} - {*self._allowed}):
            message = f"{job.judge.suite_file} would use {extra[0]} there."
            raise ForgeError(Code.PERMISSION_DENIED, message, hint=f"Start `forge worker` with --allow {extra[0]}")


def _invalid(prepared: dict[str, Answer]) -> dict[str, str | None]:
    return {side: answer.error for side, answer in prepared.items() if answer.invalid}
