"""What scorers ask of an evaluation: a judge's model, and the user's functions in a sandbox of their own."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.providers import Models
from forge.sandbox import Completed, Profile
from forge.workers.worker import Function, Worker
from forge_evolution.judge import Judge
from forge_evolution.running.access import declared_access
from forge_evolution.running.bench import CORES, Bench, Pool
from forge_evolution.running.runner import MAX_OUTPUT
from forge_evolution.scorers.scorer import Unscorable
lazy from forge.tools.disk import open_real, read_all
lazy from forge_evolution.running.commands import execute, with_path


class ScorerBench:
    """The judge's files, without its cases, in a folder that no version's sandbox can see."""

    def __init__(self, bench: Bench, judge: Judge) -> None:
        self._bench, self._judge = bench, judge
        self._python = python = bench.interpreter(judge.suite.scorer_python)
        self.pools: dict[str, Pool[Worker]] = {
            spec: Pool(CORES, partial(bench.worker, self._profile, Function(python, *function)))
            for spec, function in judge.scorer_functions.items()
        }

    @cached_property
    def _profile(self) -> Profile:
        judge = self._judge
        files = {path: file for path, file in judge.files.items() if path not in (judge.cases_file, *judge.recordings)}
        return self._bench.profile(self._bench.folder(files), self._python)

    async def shell(self, command: str, workspace: Path, given: bytes, timeout: float) -> Completed | str:
        plain, access = self._profile, declared_access(self._bench, self._judge, {})
        suite = plain.cwd / posixpath.dirname(self._judge.suite_file)
        # Otherwise a json.py or a pytest.py that the agent left would be run in place of the check's own.
        env = {"SUITE": str(suite), "PYTHONSAFEPATH": "1"}
        profile = replace(
            plain, cwd=workspace, readable=(*plain.readable, *access.readable), writable=(workspace,), env=env
        )
        argv = ["/bin/sh", "-c", f"exec 2>&1\n{command}"]
        return await execute(self._bench.sandbox, argv, with_path(profile, [self._python.parent]), given, timeout)


@dataclass(frozen=True)
class ScorerServices:
    models: Models
    bench: ScorerBench
    repeat: int
    place: str
    workspace: Path | None

    async def ask(self, provider: str, messages: list[dict[str, str]]) -> str:
        # Both sides share the judge's replies, so that one and the same output never gets two grades.
        return (await self.models.complete(provider, list(messages), side="judge", repeat=self.repeat)).text

    async def call(self, function: str, output: str, case: Mapping[str, Any]) -> Any:
        async with self.bench.pools[function].borrow() as worker:
            (answer,) = await worker.call([[output, case]])
        if answer.error:
            raise ForgeError(
                Code.VALIDATION,
                f"{self.place}: the scorer {function} failed, so there is no verdict: {answer.error}",
                hint="Have it return a result for any output, then make a new Candidate.",
            )
        return answer.value

    def read(self, path: str) -> str:
        try:
            with open_real(str(self._left() / path), path) as file:
                return read_all(file, path, MAX_OUTPUT).decode(errors="replace")
        except ForgeError as error:
            raise Unscorable(error.message) from None
        except OSError as error:
            raise Unscorable(f"{path}: {error.strerror}") from None

    async def shell(self, command: str, given: str, timeout: float) -> tuple[int, str]:
        done = await self.bench.shell(command, self._left(), given.encode(errors="replace"), timeout)
        if isinstance(done, str):
            raise Unscorable(done)
        return done.returncode, (done.stdout + done.stderr).decode(errors="replace")

    def _left(self) -> Path:
        assert self.workspace, "the judge admits these scorers only with an agent"
        return self.workspace
