"""Each condition that a policy sets, judged on the results so far."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forge.protocol.text import counted
from forge_evolution.policy import Policy
from forge_evolution.statistics import stopping
from forge_evolution.statistics.results import Results, Sample

RERUNS = 6
_RERUNS_THAT_CONFIRM = 4

# 0.8 - 0.7 is not more than 0.1, whatever floating point says.
ROUNDING = 1e-9


class Finding(NamedTuple):
    name: str
    passed: bool | None
    detail: str
    futile: bool = False
    """Undecided, and the rest of the suite will not make it pass."""
    more_cases: int | None = None
    leans_against: bool = False


class Bar(NamedTuple):
    """A metric whose change must be shown to exceed `height`."""

    name: str
    metric: str
    sample: Sample
    height: float
    policy_alpha: float
    single_pass_fail: bool

    @property
    def mcnemar(self) -> bool:
        return self.single_pass_fail and self.height == 0

    @property
    def alpha(self) -> float:
        return self.policy_alpha if self.mcnemar else self.policy_alpha * stopping.FINAL_SHARE

    def outcome(self) -> tuple[bool | None, bool]:
        """Whether it passed, and whether going on is futile."""
        seen, level = self.sample.differences, level_for(self.sample, self.alpha)
        forecast = seen, len(self.sample.order), self.height, self.alpha
        if seen.p_value(self.height) <= level and (
            self.sample.complete or stopping.will_qualify(*forecast, mcnemar=self.mcnemar)
        ):
            return True, False
        if (-seen).p_value(-self.height) <= level:
            return False, False
        return None, self.sample.complete or stopping.hopeless(*forecast)

    def finding(self) -> Finding:
        sample, (passed, futile) = self.sample, self.outcome()
        if self.height < 0:
            goal = f"that any loss is less than {_points(-self.height)}"
            missed = f"a loss of more than the {_points(-self.height)} allowed"
        elif self.height > 0:
            goal = f"a gain of more than {_points(self.height)}"
            missed = f"that any gain is less than the {_points(self.height)} required"
        else:
            goal, missed = "a gain", "a loss where a gain is required"
        shows = {True: f"shows {goal}", False: f"shows {missed}", None: f"does not show {goal}"}[passed]
        detail = f"{_change(self.metric, sample, self.alpha, self.height)}, which {shows}"
        if passed is not None:
            return Finding(self.name, passed, detail)
        if futile and not sample.complete:
            detail += ", and the run stopped because the whole suite is unlikely to show it"
        more = stopping.cases_to_settle(sample.differences, self.height, self.alpha)
        return Finding(self.name, None, detail, futile, more, sample.delta < self.height - ROUNDING)


class Guard(NamedTuple):
    """A slice or metric that passes unless it is shown to lose more than `tolerance`."""

    name: str
    sample: Sample
    tolerance: float
    alpha: float

    def passed(self) -> bool | None:
        if not self.sample.cases:
            return None
        seen = self.sample.differences
        worse = (-seen).p_value(self.tolerance) <= level_for(self.sample, self.alpha)
        if self.sample.complete or worse == stopping.will_regress(
            seen, len(self.sample.order), self.tolerance, self.alpha
        ):
            return not worse
        return None

    def finding(self) -> Finding:
        passed = self.passed()
        shows = {True: "does not show", False: "shows", None: "does not yet rule out"}[passed]
        change = _change(self.name, self.sample, self.alpha, -self.tolerance)
        return Finding(f"regression:{self.name}", passed, f"{change}, which {shows} {_loss(self.tolerance)}")


def level_for(sample: Sample, alpha: float) -> float:
    return alpha if sample.complete else stopping.early_level(alpha, sample.cases, len(sample.order))


def slices(guards: Sequence[Guard], regressed: Sequence[Guard]) -> Finding:
    if not regressed:
        return Finding("slices", True, f"no slice of {len(guards):,} shows {_loss(guards[0].tolerance)}")
    worst, *others = sorted(regressed, key=lambda guard: guard.sample.delta)
    detail = worst._replace(name=f"the slice '{worst.name}'").finding().detail
    if others:
        names = ", ".join(f"'{guard.name}'" for guard in others[:3])
        detail += f", as for {names}" + (f" and {len(others) - 3:,} more" if len(others) > 3 else "")
    return Finding("slices", False, detail)


def confirmed(reruns: Sequence[float], margin: float) -> bool:
    """Did a case lose again on its reruns? A rerun that it wins cancels one that it loses."""
    net_losses = sum((change < -margin - ROUNDING) - (change > margin + ROUNDING) for change in reruns)
    return net_losses >= _RERUNS_THAT_CONFIRM


def no_new_failures(metric: str, steady: int, flaky: int, total: int) -> Finding:
    if steady:
        detail = (
            f"{steady:,} of {counted(total, 'case')} newly failed on {metric} and failed again when rerun; none may"
        )
    else:
        detail = f"no case of {total:,} newly and steadily fails on {metric}"
        detail += f" ({counted(flaky, 'case')} failed at first but not steadily when rerun)" if flaky else ""
    return Finding("no_new_failures", not steady, detail)


def must_pass(failed: int, total: int) -> Finding:
    return Finding("must_pass", not failed, f"{counted(failed, 'must-pass case')} failed, of {total:,}; none may")


def min_cases(least: int, total: int) -> Finding:
    detail = f"the suite has {counted(total, 'case')} and the policy needs at least {least:,}"
    if total >= least:
        return Finding("min_cases", True, detail)
    return Finding("min_cases", None, detail, futile=True, more_cases=least - total)


def scores_something(metric: str, sample: Sample) -> Finding:
    if sample.candidate > 0:
        return Finding("scores_something", True, f"the Candidate scores above 0 on {metric}")
    detail = (
        f"the Candidate scored 0 on {metric} in every case, so the suite cannot tell it from a broken one; "
        "check the scorer and the expected answers"
    )
    return Finding("scores_something", None, detail, futile=sample.complete)


def caps(policy: Policy, results: Results, pass_scores: Mapping[str, float]) -> list[Finding]:
    """A cap is a fact about the whole suite, not an estimate: it may fail early, but passes only on every case."""
    findings = []
    run, trials = len(results.run), results.cases * results.repeats

    def add(name: str, exceeded: bool, detail: str) -> None:
        findings.append(Finding(name, False if exceeded else True if run == results.cases else None, detail))

    for metric, most in policy.max_violations.items():
        scores, least = results.candidate[metric], pass_scores[metric]
        failed = sum(min(scores.of(case)) < least for case in results.run)
        add(
            f"max_violations:{metric}",
            failed > most,
            f"{failed:,} of {counted(run, 'case')} failed {metric}; the cap is {most:,}",
        )
    if (seconds := policy.max_p95_seconds) is not None:
        slow = sum(taken > seconds for taken in results.seconds.values)
        detail = f"{slow:,} of {run * results.repeats:,} runs took longer than the latency cap of {seconds:g} s"
        add("max_p95_seconds", slow > trials // 20, f"{detail}; at most {trials // 20:,} may")
    if (dollars := policy.max_cost_per_case) is not None:
        cap = f"the cost cap is ${dollars:g} a case"
        if math.isnan(spent := math.fsum(results.cost.values)):
            findings.append(Finding("max_cost_per_case", None, f"{cap}, but the model's price is unknown", futile=True))
        else:
            detail = f"the Candidate cost ${spent / (run * results.repeats):.4g} a case; {cap}"
            add("max_cost_per_case", spent > dollars * trials * (1 + ROUNDING), detail)
    return findings


def _change(subject: str, sample: Sample, alpha: float, bar: float) -> str:
    low, high = sample.differences.interval(level_for(sample, alpha), bar)
    cases = (
        counted(sample.cases, "case")
        if sample.complete
        else f"{sample.cases:,} of {counted(len(sample.order), 'case')}"
    )
    return (
        f"on {cases}, {subject} went from {sample.baseline:.1%} to {sample.candidate:.1%} "
        f"({sample.delta * 100:+.1f} points, between {low * 100:+.1f} and {high * 100:+.1f})"
    )


def _loss(tolerance: float) -> str:
    return f"a loss of more than {_points(tolerance)}" if tolerance else "a loss"


def _points(share: float) -> str:
    return "1 point" if share == 0.01 else f"{share * 100:g} points"
