"""What scorers ask of an evaluation: a judge's model, and the user's functions in a sandbox of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.providers import Models
from forge.workers.worker import Function, Worker
from forge_evolution.judge import Judge
from forge_evolution.running.bench import CORES, Bench, Pool


def scorer_pools(bench: Bench, judge: Judge) -> dict[str, Pool[Worker]]:
    if not judge.scorer_functions:
        return {}
    python = bench.interpreter(judge.suite.scorer_python)
    files = {path: file for path, file in judge.files.items() if path not in (judge.cases_file, *judge.recordings)}
    profile = bench.profile(bench.folder(files), python)
    return {
        spec: Pool(CORES, partial(bench.worker, profile, Function(python, *function)))
        for spec, function in judge.scorer_functions.items()
    }


@dataclass(frozen=True)
class ScorerServices:
    models: Models
    pools: Mapping[str, Pool[Worker]]
    repeat: int
    place: str

    async def ask(self, provider: str, messages: list[dict[str, str]]) -> str:
        # Both sides share the judge's replies, so that one and the same output never gets two grades.
        return (await self.models.complete(provider, list(messages), side="judge", repeat=self.repeat)).text

    async def call(self, function: str, output: str, case: Mapping[str, Any]) -> Any:
        async with self.pools[function].borrow() as worker:
            (answer,) = await worker.call([[output, case]])
        if answer.error:
            raise ForgeError(
                Code.VALIDATION,
                f"{self.place}: the scorer {function} failed, so there is no verdict: {answer.error}",
                hint="Have it return a result for any output, then make a new Candidate.",
            )
        return answer.value
