"""When to look at the results, and what a random part of a suite says about the test on all of it.

The constants were tuned on simulated suites. tests/benchmarks/verdicts.py measures what they give.
"""

import math

from forge_evolution.statistics.differences import Differences, critical_z

_FIRST_LOOK = 20
_LEAST_STEP = 10
_MOST_LOOKS = 24

# A run stops when its results look extreme, so a test or interval on part of a suite uses this share of the level.
EARLY_SHARE = 0.2

# Standard deviations of the forecast. A wrong pass does harm, while a wrong stop only costs a run with --full.
_SURE = 2.7
_HOPELESS = 1.6
_HOPELESS_WHEN_A_TIE_PASSES = 2.7


def first_look(least: int, total: int) -> int:
    return _rounded_up(max(_FIRST_LOOK, least), total)


def next_look(seen: int, total: int) -> int:
    growth = max(1.15, (total / _FIRST_LOOK) ** (1 / _MOST_LOOKS))
    return _rounded_up(max(seen + _LEAST_STEP, math.ceil(seen * growth)), total)


def next_slice_look(seen: int, total: int) -> int:
    return _rounded_up(max(seen + _LEAST_STEP, 2 * seen), total)


def _rounded_up(cases: int, total: int) -> int:
    """A last few cases are not worth a batch of their own."""
    return total if total - cases < max(_LEAST_STEP, total / 10) else cases


def will_clear(seen: Differences, total: int, bar: float, level: float) -> bool:
    """Is it all but certain that the test on all the cases puts the mean above the bar?"""
    return seen.z_score(_mean_needed(seen, total, bar, level)) > _SURE * math.sqrt(1 - seen.cases / total)


def will_not_clear(seen: Differences, total: int, bar: float, level: float) -> bool:
    """Is it all but certain that it does not?"""
    return (-seen).z_score(-_mean_needed(seen, total, bar, level)) > _SURE * math.sqrt(1 - seen.cases / total)


def hopeless(seen: Differences, total: int, bar: float, level: float) -> bool:
    """Is it so unlikely that the remaining cases are not worth their cost?"""
    cases = seen.cases
    # One imagined flip keeps a run of ties from looking like certainty.
    spread = math.sqrt((seen.variance + 1 / cases) * (1 / cases - 1 / total))
    shortfall = _mean_needed(seen, total, bar, level) - seen.mean
    return shortfall > spread * (_HOPELESS_WHEN_A_TIE_PASSES if bar < 0 else _HOPELESS)


def cases_to_settle(seen: Differences, bar: float, level: float) -> int:
    """About how many more cases like these would put the interval on one side of the bar."""
    if seen.mean < bar:
        seen, bar = -seen, -bar
    # No number of cases separates a mean from a bar that it sits on, so ask what a small real gap would take.
    least_gap = min(0.01, (seen.mean - seen.interval(level, bar)[0]) / 2)
    bar = min(bar, seen.mean - least_gap)
    more = 1
    while seen.times(1 + more / seen.cases).z_score(bar) < critical_z(level):
        more += 10 ** max(0, len(str(more)) - 2) * (1 if more < 10 else 5)
    return more


def _mean_needed(seen: Differences, total: int, bar: float, level: float) -> float:
    """The test's threshold, roughly. Its imagined loss sets a floor however alike the cases are."""
    from_noise = critical_z(level) * math.sqrt(total * seen.variance) + 1
    return bar + max(from_noise, -(1 + bar) * math.log(level)) / total
