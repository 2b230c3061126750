"""What a proposer is given: the active version, the train cases, and metered ways to try a version or ask a model."""

import copy
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, Protocol

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash, covers, is_confined
from forge.protocol.records import Record
from forge.providers import Models, Reply, Usage
from forge.workers.background import run_blocking
from forge.workers.confinement import blotted
from forge_evolution.evolving import templates
from forge_evolution.evolving.checkpoint import Tally
from forge_evolution.evolving.proposing_model import PROPOSING, ProposingModel
from forge_evolution.evolving.train import Example, Train
from forge_evolution.judge import Judge
from forge_evolution.running import engine
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import InvalidCandidate, Job, broken_baseline
from forge_evolution.running.prompt import renderer

_PROBED_CASES = 4


class Proposer(Protocol):
    @property
    def name(self) -> str:
        """Goes on record with the Candidate."""

    def propose(self, search: Search) -> Iterator[Files]:
        """Yields its best version so far, as it goes. The last one is proved, also if OutOfCalls ends the search."""


class Outcome(NamedTuple):
    output: str
    score: float
    """On the metric that decides."""
    scores: dict[str, float]
    notes: dict[str, str]
    error: str | None


class Gain(Record):
    """On the train cases that both versions ran. The search chose by these, so they flatter."""

    cases: int
    baseline: float
    candidate: float


class OutOfCalls(Exception):
    """The search has had its part of the budget."""


class Search:
    """Plan by `calls_left`, which counts saved replies as if they were paid for.

    So a search that is run again takes the same steps, finds its replies saved, and thereby resumes.
    """

    def __init__(
        self, train: Train, job: Job, model: ProposingModel, tally: Tally, seed: int, say: Callable[[str], None]
    ) -> None:
        self.baseline = job.baseline
        self.examples = train.examples
        self.paths = train.judge.target.paths
        self.prompt = _rendered_file(train.judge, job.baseline)
        self.seed = seed
        self.say = say
        self.most_calls = job.options.max_calls or 0
        self.calls_per_case = 0
        self.producers: dict[str, dict[str, str]] = {}
        """The Session and Turn that wrote a version, by its content hash."""
        self._train, self._job, self._model, self._tally = train, job, model, tally
        self._known: dict[str, dict[str, Outcome]] = {}
        self._counted = 0
        self._dollars = 0.0

    @property
    def calls_left(self) -> int:
        return self.most_calls - self._counted

    @property
    def runs_left(self) -> int:
        """Of one version on one case. A run with no model counts as a call, so that every search ends."""
        return self.calls_left // max(1, self.calls_per_case)

    def probe(self) -> None:
        """Learns how many calls a case takes, which only running a program or a scorer can tell."""
        try:
            outcomes = self._run(self.baseline, self.examples[:_PROBED_CASES])
        except InvalidCandidate as error:
            problem = error.message.removeprefix("The Candidate is invalid. ")
        else:
            if not all(outcome.error for outcome in outcomes):
                return
            problem = f"It failed on the first train cases: {outcomes[0].error}"
        raise ForgeError(Code.VALIDATION, broken_baseline(problem).message, hint="Correct the suite or the train file.")

    def flaw(self, files: Files) -> str | None:
        """Why a version could not be released, as far as that shows without running it."""
        if strays := [path for path in files if not (is_confined(path) and covers(self.paths, path))]:
            return f"It holds {min(strays)}, which is not among the target's paths."
        try:
            self._job.judge.admit(files)
        except ForgeError as error:
            return error.message
        return templates.changed_variables(self.baseline, files, self.prompt)

    def run(self, files: Files, examples: Sequence[Example]) -> list[Outcome]:
        """A version that cannot run scores 0. A version runs once on a case, however often it is asked for."""
        try:
            return self._run(files, examples)
        except InvalidCandidate as error:
            return [Outcome("", 0.0, {}, {}, error.message)] * len(examples)

    def score(self, files: Files, examples: Sequence[Example]) -> float:
        return fmean(outcome.score for outcome in self.run(files, examples))

    def gain(self, files: Files) -> Gain | None:
        old, new = (self._known.get(content_hash(version), {}) for version in (self.baseline, files))
        if not (both := old.keys() & new.keys()):
            return None
        before, after = (fmean(side[case].score for case in both) for side in (old, new))
        return Gain(cases=len(both), baseline=before, candidate=after)

    def render(self, files: Files, examples: Sequence[Example]) -> list[list[templates.Message] | None]:
        """The prompt's messages for each case, or None where it cannot be rendered."""
        job = self._job
        inputs = [[job.judge.inputs(self._train.cases[example.id])] for example in examples]

        async def render() -> list[list[templates.Message] | None]:
            with Bench(job.workspace, job.sandbox, job.judge.suite.runner) as bench:
                answers = await renderer(bench, job.judge, {**job.judge.runner_files, **files}).call(inputs)
            return [None if answer.error else answer.value for answer in answers]

        return run_blocking(render())

    def ask(self, text: str) -> Reply:
        """One call to the proposer's model."""

        async def ask() -> Reply:
            async with self.connect(needs_model=True) as (_, models, provider, repeat):
                assert provider
                return await models.complete(
                    provider, [{"role": "user", "content": text}], side=PROPOSING, repeat=repeat
                )

        return run_blocking(ask())

    @asynccontextmanager
    async def connect(self, *, needs_model: bool = False) -> AsyncIterator[tuple[Bench, Models, str | None, int]]:
        """Sandboxes, and the proposer's model under the budget, with the `repeat` that tells these requests apart."""
        if needs_model and self._model.name is None:
            raise self._model.missing()
        job = self._metered(judge=self._model.added_to(self._job.judge))
        with self._spending():
            async with engine.open_models(job) as (bench, models):
                yield bench, models, self._model.name, self.seed * 2**32 + self._counted
                self._count(models.usage)

    def _run(self, files: Files, examples: Sequence[Example]) -> list[Outcome]:
        known = self._known.setdefault(content_hash(files), {})
        if new := list(dict.fromkeys(example.id for example in examples if example.id not in known)):
            judge = copy.copy(self._job.judge)
            judge.table = judge.table._replace(cases=[self._train.cases[case] for case in new])
            with self._spending():
                results, usage = engine.sample(self._metered(judge=judge, candidate=files))
            self._count(usage, least=len(new))
            self.calls_per_case = max(self.calls_per_case, math.ceil((usage.calls + usage.cached) / len(new)))
            secrets = {name: os.environ.get(name, "") for name in judge.granted("env")}
            for case, (output, scores) in zip(new, results, strict=True):
                notes = {name: blotted(note, secrets) for name, note in scores.notes.items()}
                text, error = blotted(output.text, secrets), output.error and blotted(output.error, secrets)
                known[case] = Outcome(text, scores.values[self._train.metric], scores.values, notes, error)
        return [known[example.id] for example in examples]

    def _count(self, usage: Usage, least: int = 0) -> None:
        self._counted += max(usage.calls + usage.cached, least)
        self._dollars += usage.cost or 0

    def _metered(self, *, judge: Judge, candidate: Files | None = None) -> Job:
        calls, dollars = max(0, self.most_calls - self._tally.calls), judge.suite.budget.dollars
        options = replace(self._job.options, max_calls=calls, max_cost=dollars and max(0, dollars - self._dollars))
        return replace(self._job, judge=judge, candidate=candidate or self.baseline, options=options)

    @contextmanager
    def _spending(self) -> Iterator[None]:
        try:
            yield
        except ForgeError as error:
            if is_out_of_calls(error):
                raise OutOfCalls from None
            if error.details.get("budget") == "dollars" and self._dollars:
                whole = self._job.judge.suite.budget.dollars
                error.message = f"Earlier steps took ${self._dollars:.4f} of the budget of ${whole:g}. {error.message}"
            raise


def is_out_of_calls(error: ForgeError) -> bool:
    return error.details.get("budget") == "calls"


def _rendered_file(judge: Judge, files: Files) -> str | None:
    return judge.released_prompt(files) if judge.suite.runner.type == "prompt" else None
