"""The verdict and its evidence, as a report stores them."""

from enum import StrEnum

from forge.protocol.records import Record


class Verdict(StrEnum):
    QUALIFIED = "qualified"
    REJECTED = "rejected"
    INCONCLUSIVE = "inconclusive"


class MetricResult(Record):
    cases: int
    """The random sample behind these figures. Cases run only for a slice or as must-pass would bias them."""
    baseline: float
    candidate: float
    delta: float
    interval: tuple[float, float]
    confidence: float
    p_value: float
    """One-sided, against the metric's bar, or against no gain where it has none. Raised to allow for stopping."""


class SliceResult(Record):
    name: str
    cases: int
    baseline: float
    candidate: float
    delta: float
    interval: tuple[float, float]
    """Widened for the number of slices."""
    regressed: bool


class Check(Record):
    name: str
    passed: bool | None
    """None when the results show neither."""
    detail: str


class Decision(Record):
    verdict: Verdict
    reason: str
    method: str
    metric: str
    cases_run: int
    stopped_early: bool
    more_cases: int | None
    """None unless the verdict is inconclusive for want of cases. Counted from the sample, not from the suite's size."""
    metrics: dict[str, MetricResult]
    slices: list[SliceResult]
    checks: list[Check]
    fixed: list[int]
    broken: list[int]
    flaky: list[int]
    failed_must_pass: list[int]
