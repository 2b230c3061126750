"""Gaffke's test and bound for the mean of per-case differences, which lie between -1 and 1.

Add one imagined case with the worst difference, -1, and weight all the cases at random (a flat Dirichlet). The p-value
is the chance that the weighted mean does not exceed the bar. The imagined case stands for the rare large loss that the
suite happened to miss. On pass/fail results with a bar of 0 this is the exact one-sided McNemar test.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

Points = tuple[tuple[float, float], ...]


class Differences(NamedTuple):
    points: Points
    """Pairs of a difference and the number of cases that have it, in rising order."""

    @property
    def cases(self) -> float:
        return sum(count for _, count in self.points)

    @property
    def mean(self) -> float:
        return sum(value * count for value, count in self.points) / self.cases

    @property
    def variance(self) -> float:
        mean = self.mean
        return sum((value - mean) ** 2 * count for value, count in self.points) / self.cases

    def __neg__(self) -> Differences:
        return Differences(tuple((-value, count) for value, count in reversed(self.points)))

    def times(self, factor: float) -> Differences:
        return Differences(tuple((value, count * factor) for value, count in self.points))

    def p_value(self, bar: float) -> float:
        """Small when the true mean is above the bar."""
        if bar == 0 and all(value in (-1, 0, 1) for value, _ in self.points):
            counts = dict(self.points)
            return _mcnemar(round(counts.get(1, 0)), round(counts.get(-1, 0)))
        return normal_tail(self.z_score(bar))

    def z_score(self, bar: float) -> float:
        return _z_score(self.points, bar)

    def interval(self, level: float, bar: float) -> tuple[float, float]:
        """Each end is wrong with a chance of at most `level`, and is past the bar exactly when the test says so."""
        return self._lower(level, bar), 0.0 - (-self)._lower(level, -bar)

    def _lower(self, level: float, bar: float) -> float:
        bound = _lower_bound(self.points, level)
        # The bound is approximate where the test is exact, so a near tie goes the test's way.
        return max(bound, bar + 1e-9) if self.p_value(bar) <= level else min(bound, bar)


def normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


@lru_cache(maxsize=64)
def critical_z(level: float) -> float:
    # The standard library's NormalDist would cost more to import than this whole package.
    return _root(lambda z: math.log(level / normal_tail(z)), 1.0)


def _mcnemar(wins: int, losses: int) -> float:
    """The chance of at most this many losses from a fair coin."""
    if wins == 0:
        return 1.0
    if losses >= wins:
        return 1 - _mcnemar(losses + 1, wins - 1)
    tosses = wins + losses
    term = math.exp(math.lgamma(tosses + 1) - math.lgamma(wins + 1) - math.lgamma(losses + 1) - tosses * math.log(2))
    total = 0.0
    while term > total * 1e-17:
        total += term
        term *= losses / (tosses - losses + 1)
        losses -= 1
    return total


# Small slices repeat the same few samples many times over.
@lru_cache(maxsize=256)
def _z_score(points: Points, bar: float) -> float:
    if bar >= points[-1][0] - 1e-12:
        return -math.inf
    if bar <= -1 + 1e-12:
        return math.inf
    tilted = _tilts(points)
    return tilted(_root(lambda tilt: bar - tilted(tilt)[0], 0.5))[1]


@lru_cache(maxsize=256)
def _lower_bound(points: Points, level: float) -> float:
    if points[-1][0] == -1:
        return -1.0
    tilted, z = _tilts(points), critical_z(level)
    return tilted(_root(lambda tilt: tilted(tilt)[1] - z, 2.0))[0]


def _tilts(points: Points) -> Callable[[float], tuple[float, float]]:
    """The saddlepoint approximation (Barndorff-Nielsen's r*) to the weighted mean's distribution.

    Each tilt gives a bar and its z-score in closed form. As the tilt rises, the bar falls and the z-score rises.
    """
    span = points[-1][0] + 1
    scaled = [(0.0, 1.0), *(((value + 1) / span, count) for value, count in points)]
    cases = sum(count for _, count in scaled)

    def tilted(tilt: float) -> tuple[float, float]:
        slope = math.exp(tilt)
        weights = squares = moment = logs = 0.0
        for value, count in scaled:
            divisor = 1 - value + slope * value
            weight = count / divisor
            weights += weight
            squares += weight / divisor
            moment += weight * value
            logs += count * math.log(divisor)
        bar = moment / weights * span - 1
        deviance = 2 * (logs + cases * math.log(weights / cases))
        if deviance < 1e-4:
            return bar, 0.0  # The correction below is 0/0 at the mean.
        curvature = squares * (cases / weights) ** 2 - cases
        root = math.copysign(math.sqrt(deviance), tilt)
        return bar, root + math.log(curvature / deviance) / (2 * root)

    return tilted


def _root(rising: Callable[[float], float], step: float) -> float:
    """Where a rising function crosses zero: bracketed outwards from 0, then by the Illinois method."""
    a, at_a = 0.0, rising(0.0)
    b = -math.copysign(step, at_a)
    while (at_b := rising(b)) * at_a > 0:
        a, at_a, b = b, at_b, 2 * b
    while abs(at_b) > 1e-10 and abs(b - a) > 1e-10:
        c = b - at_b * (b - a) / (at_b - at_a)
        at_c = rising(c)
        a, at_a = (b, at_b) if at_c * at_b < 0 else (a, at_a / 2)
        b, at_b = c, at_c
    return b
