"""When to look at the results, and what a random part of a suite says about the test on all of it.

The constants were tuned on simulated suites. tests/benchmarks/verdicts.py measures what they give.
"""

import math

from forge_evolution.statistics.differences import Differences, critical_z, normal_tail

_FIRST_LOOK = 20
_LEAST_STEP = 10
_MOST_LOOKS = 30
_EARLY_SHARE = 0.2

# Early passes add to the false ones, so the last test leaves them a tenth of alpha. McNemar's test needs no such
# room: it counts whole flips, which keeps it below its level by a slack that shrinks as their number grows.
FINAL_SHARE = 0.9

# Standard deviations of a forecast. Most edits change nothing, so they are dropped readily where a gain is required
# and reluctantly where a tie passes.
_SETTLED = 2.8
_HOPELESS_OF_A_GAIN = 1.83
_HOPELESS_OF_A_TIE = 2.3

# On less of the suite than this, the forecast is too vague to give up on.
_LEAST_SHARE = 0.1


def first_look(least: int, total: int) -> int:
    return _rounded_up(max(_FIRST_LOOK, least), total)


def next_look(seen: int, total: int) -> int:
    growth = max(1.15, (total / _FIRST_LOOK) ** (1 / _MOST_LOOKS))
    return _rounded_up(max(seen + _LEAST_STEP, math.ceil(seen * growth)), total)


def next_slice_look(seen: int, total: int) -> int:
    return _rounded_up(max(seen + _LEAST_STEP, seen * 3 // 2), total)


def _rounded_up(cases: int, total: int) -> int:
    """A last few cases are not worth a batch of their own."""
    return total if total - cases < max(_LEAST_STEP, total / 10) else cases


def early_level(level: float, seen: int, total: int) -> float:
    """A run stops when its results look extreme, so a test or interval on part of a suite is stricter.

    A large suite has many looks before a small gain can show, and each could reject it by luck, so those get less.
    """
    return level * min(_EARLY_SHARE, math.sqrt(seen / total))


def will_qualify(seen: Differences, total: int, bar: float, level: float, *, mcnemar: bool) -> bool:
    """Is it all but certain that the test on all the cases puts the mean above the bar?"""
    room = max(0.1, 9 / math.sqrt(1 + total * seen.variance)) if mcnemar else 0.1
    # Earlier looks may risk less, so that the sum over the looks stays small on a suite of any size.
    risk = min(level, 0.05) * min(1 / 8, room * math.sqrt(seen.cases / total))
    return normal_tail(_assurance(seen, total, _mean_needed(seen, total, bar, level))) < risk


def will_regress(seen: Differences, total: int, tolerance: float, level: float) -> bool | None:
    """Will the test on all the cases show a loss beyond the tolerance? None unless it is all but certain."""
    needed = _mean_needed(-seen, total, tolerance, level)
    if seen.mean < -needed:
        return True if _assurance(-seen, total, needed) > _SETTLED else None
    return False if _assurance(seen, total, -needed) > _SETTLED else None


def hopeless(seen: Differences, total: int, bar: float, level: float) -> bool:
    """Is qualifying so unlikely that the remaining cases are not worth their cost?"""
    cases = seen.cases
    # Results that lean towards harm go on, so that a bad change is more often called rejected than inconclusive.
    if cases < _LEAST_SHARE * total or (-seen).p_value(-bar) <= level:
        return False
    # Half an imagined flip keeps a run of ties from looking like certainty.
    spread = math.sqrt((seen.variance + 0.5 / cases) * (1 / cases - 1 / total))
    shortfall = _mean_needed(seen, total, bar, level) - seen.mean
    return shortfall > spread * (_HOPELESS_OF_A_TIE if bar < 0 else _HOPELESS_OF_A_GAIN)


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


def _assurance(seen: Differences, total: int, mean: float) -> float:
    """The z-score for the whole suite's mean exceeding `mean`. Only the cases not yet seen are in doubt."""
    return seen.z_score(mean) / math.sqrt(1 - seen.cases / total)


def _mean_needed(seen: Differences, total: int, bar: float, level: float) -> float:
    """The test's threshold, roughly. Its imagined loss sets a floor however alike the cases are."""
    from_noise = critical_z(level) * math.sqrt(total * seen.variance) + 1
    return bar + max(from_noise, -(1 + bar) * math.log(level)) / total
