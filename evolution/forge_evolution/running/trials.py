"""Runs batches of trials on each side, and scores them."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from forge.providers import Models
from forge.workers.worker import Answer
from forge_evolution.cases import Case
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import CANDIDATE, InvalidCandidate, Job, broken_baseline
from forge_evolution.running.runner import MAX_OUTPUT, Output, Runner
from forge_evolution.running.services import ScorerBench, ScorerServices
from forge_evolution.scorers import Attempt, Scores
from forge_evolution.statistics import Trial

# The sides take turns in runs of this length: long enough for a server to keep a prompt's prefix cached, and short
# enough that both meet the same server.
TURN = 128

Results = dict[str, tuple[Output, Scores]]
"""Of one trial, by side."""


class Marker:
    """Scores each side's output, wherever it was made, and records a trial once it has them all."""

    def __init__(
        self, job: Job, bench: Bench, models: Models, sides: int, record: Callable[[Trial, Results], None]
    ) -> None:
        self._job, self._judge, self._cases = job, job.judge, job.judge.table.cases
        self._models, self._sides, self._record = models, sides, record
        self._bench = ScorerBench(bench, job.judge)
        self._halves: dict[Trial, Results] = {}
        self._done = 0

    def refuse(self, side: str, case: Case, error: str | None) -> None:
        """For a side that cannot take the case at all. Returns only if the evaluation goes on without it."""
        problem = self._judge.explain(error or "", case)
        if side == CANDIDATE:
            raise InvalidCandidate(problem)
        if not self._job.options.allow_broken_baseline:
            raise broken_baseline(problem)

    async def finish(self, trial: Trial, side: str, output: Output) -> None:
        if len(output.text) > MAX_OUTPUT:
            output = output._replace(text="", error=f"the output is over {MAX_OUTPUT:,} characters")
        try:
            scores = await self._score(self._cases[trial.case], output, trial.repeat)
        finally:
            output.release()
        results = self._halves.setdefault(trial, {})
        results[side] = output, scores
        if len(results) == self._sides:
            self._record(trial, self._halves.pop(trial))
            self._done += 1
            self._job.progress(self._done, max(self._done, len(self._cases) * self._judge.policy.repeats))

    async def _score(self, case: Case, output: Output, repeat: int) -> Scores:
        scoring = self._judge.scoring
        if output.error:
            return Scores(dict.fromkeys(scoring.graded, 0.0), {})
        services = ScorerServices(self._models, self._bench, repeat, case.place, output.workspace)
        return await scoring.score(case, Attempt(output.text, output.seconds, output.cost, output.calls), services)


class Trials:
    def __init__(
        self,
        job: Job,
        bench: Bench,
        models: Models,
        runners: Mapping[str, Runner],
        record: Callable[[Trial, Results], None],
    ) -> None:
        self._judge, self._cases, self._runners = job.judge, job.judge.table.cases, runners
        self._marker = Marker(job, bench, models, len(runners), record)

    async def run(self, batches: Iterable[list[Trial]]) -> None:
        await self._prepare(self._judge.case_shapes())
        for batch in batches:
            lanes = min(self._runners[CANDIDATE].lanes, 2 * len(batch))
            queue: asyncio.Queue[tuple[Trial, str, Answer] | None] = asyncio.Queue(2 * max(TURN, lanes))
            await together([self._feed(batch, queue, lanes), *(self._work(queue) for _ in range(lanes))])

    async def _prepare(self, cases: Sequence[Case]) -> dict[str, list[Answer]]:
        inputs = list(map(self._judge.inputs, cases))
        answered = await together(runner.prepare(inputs) for runner in self._runners.values())
        prepared = dict(zip(self._runners, answered, strict=True))
        for side, answers in prepared.items():
            for case, answer in zip(cases, answers, strict=True):
                if answer.invalid:
                    self._marker.refuse(side, case, answer.error)
        return prepared

    async def _feed(self, batch: list[Trial], queue: asyncio.Queue[Any], lanes: int) -> None:
        for start in range(0, len(batch), TURN):
            trials = batch[start : start + TURN]
            for side, answers in (await self._prepare([self._cases[trial.case] for trial in trials])).items():
                for trial, answer in zip(trials, answers, strict=True):
                    await queue.put((trial, side, answer))
        for _ in range(lanes):
            await queue.put(None)

    async def _work(self, queue: asyncio.Queue[Any]) -> None:
        while task := await queue.get():
            trial, side, prepared = task
            if prepared.error:
                output = Output(error=prepared.error)
            else:
                output = await self._runners[side].run(prepared.value, trial.repeat)
            await self._marker.finish(trial, side, output)


async def together(work: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
    """The first failure cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(item) for item in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
