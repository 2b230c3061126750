"""The results of a comparison, packed, and running tallies over them."""

import math
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge_evolution.statistics.differences import Differences

# Differences this close are pooled at their mean, so that a test costs the same at any number of cases.
_BINS_PER_UNIT = 512


class Trait(NamedTuple):
    slice: str | None
    must_pass: bool


class Trial(NamedTuple):
    """One case, run once on each side."""

    case: int
    repeat: int


class Observation(NamedTuple):
    scores: Mapping[str, float]
    """Between 0 and 1; higher is better."""
    seconds: float
    cost: float | None
    """None when the price is unknown."""


class Column:
    """A number for each trial. Each has a fixed place, so the order of arrival cannot change a sum."""

    def __init__(self, cases: int, repeats: int) -> None:
        self.values = array("d", [0.0]) * (cases * repeats)
        self._repeats = repeats

    def of(self, case: int) -> Sequence[float]:
        return self.values[case * self._repeats : (case + 1) * self._repeats]

    def mean(self, case: int) -> float:
        return self.values[case] if self._repeats == 1 else math.fsum(self.of(case)) / self._repeats

    def spread(self, case: int) -> float:
        values = self.of(case)
        return max(values) - min(values)


class Results:
    def __init__(self, cases: int, repeats: int, metrics: Collection[str], deciding: str) -> None:
        self.cases = cases
        self.repeats = repeats
        self.run: set[int] = set()
        self.baseline = {name: Column(cases, repeats) for name in metrics}
        self.candidate = {name: Column(cases, repeats) for name in metrics}
        self.seconds = Column(cases, repeats)
        self.cost = Column(cases, repeats)
        # Only cases that looked bad are rerun, so reruns stay out of every mean.
        self.reruns: dict[int, list[float]] = {}
        self._deciding = deciding

    def add(self, trial: Trial, baseline: Observation, candidate: Observation) -> None:
        case, repeat = trial
        for name in self.baseline:
            if not (0 <= baseline.scores.get(name, -1) <= 1 and 0 <= candidate.scores.get(name, -1) <= 1):
                raise ForgeError(Code.INTERNAL, f"Case {case + 1} has no score between 0 and 1 for '{name}'.")
        if repeat >= self.repeats:
            self.reruns.setdefault(case, []).append(candidate.scores[self._deciding] - baseline.scores[self._deciding])
            return
        place = case * self.repeats + repeat
        for name, column in self.baseline.items():
            column.values[place] = baseline.scores[name]
            self.candidate[name].values[place] = candidate.scores[name]
        self.seconds.values[place] = candidate.seconds
        self.cost.values[place] = math.nan if candidate.cost is None else candidate.cost
        self.run.add(case)


class Sample:
    """One metric over the first `cases` of a fixed random order. A case counts once, as the mean of its repeats."""

    __slots__ = ("_bins", "_columns", "_sums", "cases", "differences", "order")

    def __init__(self, results: Results, metric: str, order: Sequence[int]) -> None:
        self.order = order
        self.cases = 0
        self.differences = Differences(())
        self._columns = results.baseline[metric], results.candidate[metric]
        self._sums = 0.0, 0.0
        self._bins: dict[int, tuple[int, float]] = {}

    @property
    def complete(self) -> bool:
        return self.cases == len(self.order)

    @property
    def baseline(self) -> float:
        return self._sums[0] / self.cases

    @property
    def candidate(self) -> float:
        return self._sums[1] / self.cases

    @property
    def delta(self) -> float:
        return (self._sums[1] - self._sums[0]) / self.cases

    def grow_to(self, cases: int) -> None:
        if cases <= self.cases:
            return
        baseline, candidate = self._columns
        old_sum, new_sum = self._sums
        for case in self.order[self.cases : cases]:
            old, new = baseline.mean(case), candidate.mean(case)
            old_sum += old
            new_sum += new
            key = round((new - old) * _BINS_PER_UNIT)
            count, total = self._bins.get(key, (0, 0.0))
            self._bins[key] = count + 1, total + (new - old)
        self.cases, self._sums = cases, (old_sum, new_sum)
        self.differences = Differences(tuple(sorted((total / count, count) for count, total in self._bins.values())))
