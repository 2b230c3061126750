"""Whether production results break a guard or pass the window. Pure: docs/decisions/observation.md has the method."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from forge.protocol.records import Record
from forge_evolution.records import Histogram, Window

STEPS = 1000
# Shares of its wealth that each bettor stakes on every result: small ones find a slight loss, large ones a collapse.
_STAKES = (0.004, 0.015, 0.05, 0.15, 0.35, 0.65, 0.9)
_DEFAULT_TOLERANCE = 0.05


class Reading(Record):
    metric: str
    side: Literal["min", "max"]
    limit: float
    results: int
    mean: float | None
    holds: bool
    """The mean is on the right side, which is not the same as no alarm."""
    fired: bool

    def describe(self) -> str:
        bound = f"{'at least' if self.side == 'min' else 'at most'} {self.limit:.1%}"
        seen = "has no results" if self.mean is None else f"is {self.mean:.1%} over {self.results:,} results"
        return f"{self.metric} {seen}, and must be {bound}"


def default_floor(baseline: float, candidate: float, cases: int) -> float:
    """Well under what the replaced version scored on the suite, yet at least half of what the Candidate did."""
    return round(max(_surely(baseline, cases) - _DEFAULT_TOLERANCE, _surely(candidate, cases) / 2, 0.001), 3)


def histogram(scores: Mapping[float, int], limit: Mapping[Literal["min", "max"], float]) -> Histogram:
    """Rounded towards the safe side, so that rounding cannot raise an alarm."""
    counts: Counter[str] = Counter()
    for score, count in scores.items():
        counts[str(math.ceil(score * STEPS - 1e-9) if "min" in limit else math.floor(score * STEPS + 1e-9))] += count
    return dict(counts)


def with_results(window: Window, results: Mapping[str, Histogram], batch: str) -> Window:
    seen = {name: dict(Counter(window.seen.get(name)) + Counter(results.get(name))) for name in window.guards}
    return window.model_copy(update={"seen": seen, "batches": (*window.batches, batch)})


def readings(window: Window) -> list[Reading]:
    found = []
    for metric, limits in window.guards.items():
        ((side, limit),) = limits.items()
        counts = {int(step) / STEPS: count for step, count in window.seen.get(metric, {}).items()}
        total = sum(counts.values())
        mean = sum(score * count for score, count in counts.items()) / total if total else None
        if side == "min":
            evidence = _evidence_below(counts, limit)
        else:
            evidence = _evidence_below({1 - score: count for score, count in counts.items()}, 1 - limit)
        found.append(
            Reading(
                metric=metric,
                side=side,
                limit=limit,
                results=total,
                mean=mean,
                holds=mean is not None and (mean >= limit if side == "min" else mean <= limit),
                fired=evidence >= math.log(len(window.guards) / window.alpha),
            )
        )
    return found


def has_passed(window: Window, now: datetime) -> bool:
    return now >= ends_at(window) and all(
        reading.holds and not reading.fired and reading.results >= window.results for reading in readings(window)
    )


def ends_at(window: Window) -> datetime:
    return datetime.fromisoformat(window.started_at) + timedelta(hours=window.hours)


def _evidence_below(counts: Mapping[float, int], floor: float) -> float:
    """The log of the mean wealth of bettors against the floor. If the floor holds, none expects to gain, so by
    Ville's inequality the wealth reaches 1/alpha, ever, with a chance of at most alpha."""
    logs = [
        math.fsum(count * math.log1p(stake * (floor - score) / (1 - floor)) for score, count in counts.items())
        for stake in _STAKES
    ]
    return max(logs) + math.log(sum(math.exp(value - max(logs)) for value in logs) / len(logs))


def _surely(score: float, cases: int) -> float:
    """The lower end of Wilson's 95% interval, since a suite's score is itself an estimate."""
    pull = 1.96**2 / cases
    return (score + pull / 2 - math.sqrt(pull * score * (1 - score) + pull**2 / 4)) / (1 + pull)
