"""The agent runner: each case is a task in a fresh workspace that holds the version's skills or instructions."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from forge.protocol.files import Files
from forge.providers.gateway import Gateway, Grant
from forge.workers.worker import Answer
from forge_evolution.assignments import Assignment, Assignments, clash
from forge_evolution.judge import Judge
from forge_evolution.running.access import Access, declared_access
from forge_evolution.running.bench import CORES, Bench
from forge_evolution.running.commands import execute, located, printed
from forge_evolution.running.runner import Output, metered
from forge_evolution.running.settings import TASK


class Agent(Protocol):
    async def admit(self) -> Answer:
        """Has an error if the agent cannot take the version at all."""

    async def work(self, task: str, folder: Path, grant: Grant) -> Answer:
        """Once this ends, in whatever way, none of the agent's processes is left."""


class AgentRunner:
    def __init__(
        self,
        bench: Bench,
        judge: Judge,
        assignments: Assignments,
        files: Files,
        gateway: Gateway,
        side: str,
        agent: Agent | None,
    ) -> None:
        """Without `agent`, it is the suite's command."""
        self._bench, self._assignments, self._files = bench, assignments, files
        self._gateway, self._side, self._settings = gateway, side, judge.suite.runner
        self._access = declared_access(bench, judge, files)
        self._agent = agent or _OutsideAgent(bench, judge, self._access, gateway.port)
        self.lanes = self._settings.processes or CORES

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        if (admitted := await self._agent.admit()).error:
            return [admitted] * len(inputs)
        return [self._with_the_version(self._assignments.of(values)) for values in inputs]

    async def run(self, prepared: Any, repeat: int) -> Output:
        task, files = prepared
        with ExitStack() as held:
            folder = held.enter_context(self._bench.scratch(files))
            self._access.link(folder, self._bench.root)
            grant = self._gateway.grant()
            try:
                grant.begin(side=self._side, repeat=repeat, most_calls=self._settings.steps)
                start = time.monotonic()
                output = metered(await self._agent.work(task, folder, grant), grant, start)
            finally:
                grant.close()
            try:
                cut_links_out(folder, self._access.readable)
            except OSError as error:
                return output._replace(error=f"its workspace cannot be read: {error.strerror}")
            return output._replace(workspace=folder, release=held.pop_all().close)

    def _with_the_version(self, given: Assignment) -> Answer:
        files = {**given.files, **self._files}
        # Otherwise a version could swap a hard task's files for easy ones.
        if path := min(given.files.keys() & self._files.keys(), default=None) or clash(files):
            return Answer(error=f"It holds {path}, and so does a case's workspace.", invalid=True)
        return Answer(Assignment(given.task, files))


class _OutsideAgent:
    """Any agent's command. Its own files lie apart from the workspace, where it cannot change them."""

    def __init__(self, bench: Bench, judge: Judge, access: Access, port: int) -> None:
        settings, own = judge.suite.runner, bench.folder(judge.runner_files)
        python = bench.interpreter(settings.python)
        access.link(own, bench.root)
        profile = bench.profile(own, python, access.readable, access.variables, (port,))
        argv, self._profile = located(bench.root, judge, profile, python)
        self._argv = [str(own / word) if word in judge.runner_files else word for word in argv]
        if judge.runner_command[0] not in judge.runner_files and Path(argv[0]).is_relative_to(own):
            self._argv[0] = f"./{judge.runner_command[0]}"
        self._sandbox, self._timeout = bench.sandbox, settings.timeout

    async def admit(self) -> Answer:
        return Answer()

    async def work(self, task: str, folder: Path, grant: Grant) -> Answer:
        argv = [task if word == TASK else word for word in self._argv]
        given = b"" if TASK in self._argv else task.encode()
        profile = replace(self._profile, cwd=folder, writable=(folder,), env={**self._profile.env, **grant.env})
        return printed(await execute(self._sandbox, argv, profile, given, self._timeout, lambda: grant.waiting))


def cut_links_out(folder: Path, granted: Sequence[Path]) -> None:
    """A check sees more than the agent did, and must not be led by a link to compare an answer with itself."""

    def fail(error: OSError) -> None:
        raise error

    inside = [folder, Path("/usr"), *(path.resolve() for path in granted)]
    links = (place / name for place, _, names in folder.walk(on_error=fail) for name in names)
    for link in [link for link in links if link.is_symlink()]:
        # By its text too, since /proc/self and /dev/fd lead somewhere else for each process.
        ends = (Path(os.path.normpath(link.parent / link.readlink())), Path(os.path.realpath(link)))
        if not all(any(end.is_relative_to(place) for place in (*inside, *granted)) for end in ends):
            link.unlink()
