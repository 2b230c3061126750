"""One Candidate against one baseline: which trials to run next, and what they add up to."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from forge.protocol.errors import Code, ForgeError
from forge_evolution.policy import Policy
from forge_evolution.records import Proof
from forge_evolution.statistics import gates, stopping
from forge_evolution.statistics.decision import Check, Decision, MetricResult, SliceResult, Verdict
from forge_evolution.statistics.gates import Bar, Finding, Guard
from forge_evolution.statistics.results import Observation, Results, Sample, Trait, Trial

METHOD = "paired-gaffke/1"

# Each slice takes memory and a row of the report, and past this the column is surely an id rather than a class.
_MOST_SLICES = 10_000


class Comparison:
    """Ask for a batch, record all of it, and ask again until the batch is empty; then take the decision.

    `graded` has every metric, with False for one that is pass/fail. With a `proof`, a gain must be shown at its level.
    """

    def __init__(
        self,
        policy: Policy,
        traits: Sequence[Trait],
        graded: Mapping[str, bool],
        *,
        seed: int,
        full: bool,
        proof: Proof | None = None,
    ) -> None:
        policy.check(graded, "the policy")
        if not traits:
            raise ForgeError(Code.VALIDATION, "The suite has no cases.", hint="Add at least one.")
        self._policy = policy
        self._metric = metric = policy.deciding_metric(graded)
        self._results = results = Results(len(traits), policy.repeats, graded, metric)
        self._must_pass = [case for case, trait in enumerate(traits) if trait.must_pass]
        self._pass_scores = {name: policy.pass_score if graded[name] else 1.0 for name in graded}

        # Of the random module, only random() is promised to give the same numbers in every Python.
        draw = random.Random(seed).random
        self._order = sorted(range(len(traits)), key=lambda _: draw())
        self._samples = samples = {name: Sample(results, name, self._order) for name in graded}

        def bar(check: str, name: str, height: float, alpha: float = policy.alpha) -> Bar:
            return Bar(check, name, samples[name], height, alpha, policy.repeats == 1 and not graded[name])

        losses = {name: loss for name, loss in policy.allowed_regressions.items() if loss < 1}
        self._bars = [bar(f"regression:{name}", name, -loss) for name, loss in losses.items()]
        if proof:
            # Only this bar gets the lower level: it would make it harder for a slice or another metric to reject.
            self._bars.insert(0, bar("improve", metric, policy.required_gain, proof.alpha))
        elif policy.rule != "no_new_failures":
            self._bars.insert(
                0, bar(policy.rule, metric, policy.margin if policy.rule == "improve" else -policy.margin)
            )
        ignored = policy.allowed_regressions.keys() - losses.keys()
        self._must_pass_on = [name for name in graded if name == metric or not (graded[name] or name in ignored)]

        members: dict[str, list[int]] = {}
        for case in self._order:
            if (name := traits[case].slice) is not None:
                members.setdefault(name, []).append(case)
        if len(members) > _MOST_SLICES:
            raise ForgeError(
                Code.VALIDATION,
                f"The suite has {len(members):,} slices, and the limit is {_MOST_SLICES:,}.",
                hint="In suite.toml, set 'slice_by' to a column whose values many cases share.",
            )
        ruled = {*ignored, *policy.max_violations, *(bar.metric for bar in self._bars)}
        guarded = [name for name in graded if name not in ruled]
        # Any one guard rejects, so they share alpha. Bars need no such correction: all of them have to pass.
        share = policy.alpha / max(1, len(members) + len(guarded))
        tolerance = policy.tolerated_loss if policy.slice_margin is None else policy.slice_margin
        self._guards = [Guard(name, samples[name], policy.tolerated_loss, share) for name in guarded]
        self._slices = [
            Guard(name, Sample(results, metric, members[name]), tolerance, share) for name in sorted(members)
        ]

        self._plan = self._batches(full or policy.rule == "no_new_failures")
        self._waiting: dict[Trial, None] = {}

    def next_batch(self) -> list[Trial]:
        """Trials that are asked for and not yet recorded. Empty once the decision is ready."""
        while not self._waiting and (batch := next(self._plan, None)) is not None:
            self._waiting = dict.fromkeys(batch)
        return list(self._waiting)

    def record(self, trial: Trial, baseline: Observation, candidate: Observation) -> None:
        if trial not in self._waiting:
            raise ForgeError(Code.INTERNAL, f"{trial} was not asked for, or is already recorded.")
        self._results.add(trial, baseline, candidate)
        del self._waiting[trial]

    def decision(self) -> Decision:
        if self.next_batch():
            raise ForgeError(Code.INTERNAL, "There is no verdict until every trial that was asked for is recorded.")
        results = self._results
        fixed, broken, flaky = self._changed_cases()
        regressed = [guard for guard in self._slices if guard.passed() is False]
        findings = [bar.finding() for bar in self._bars]
        if self._policy.rule == "no_new_failures" and not (self._failed_must_pass and broken):
            excused = len(results.reruns) - len(broken)
            after_the_gain = any(bar.metric == self._metric for bar in self._bars)
            findings.insert(after_the_gain, gates.no_new_failures(self._metric, len(broken), excused, results.cases))
        if self._slices:
            findings.append(gates.slices(self._slices, regressed))
        findings += [guard.finding() for guard in self._guards] + self._counted_findings()
        verdict, reason, more_cases = _conclude(findings)
        regressed_names = {guard.name for guard in regressed}
        return Decision(
            verdict=verdict,
            reason=reason,
            method=METHOD,
            metric=self._metric,
            cases_run=len(results.run),
            stopped_early=len(results.run) < results.cases,
            more_cases=more_cases,
            metrics={name: self._metric_result(name) for name in self._samples},
            slices=[_slice_result(guard, guard.name in regressed_names) for guard in self._slices],
            checks=[Check(name=found.name, passed=found.passed, detail=found.detail) for found in findings],
            fixed=fixed,
            broken=broken,
            flaky=flaky,
            failed_must_pass=self._failed_must_pass,
        )

    def _batches(self, full: bool) -> Iterator[list[Trial]]:
        """Resumed only when the last batch is wholly recorded."""
        results, total = self._results, self._results.cases
        look = total if full else stopping.first_look(self._policy.min_cases, total)
        yield self._trials([*self._order[:look], *self._must_pass])
        self._grow_to(look)
        while look < total and not self._outcome_is_known():
            seen, look = look, stopping.next_look(look, total)
            yield self._trials(self._order[seen:look])
            self._grow_to(look)
        if look < total:
            yield from self._settle_slices(set(self._order[:look]))
        if len(results.run) == total:
            self._grow_to(total)
            for guard in self._slices:
                guard.sample.grow_to(len(guard.sample.order))
        # No rerun could save a Candidate that has failed a must-pass case, and one may cost a whole run of tests.
        if self._policy.rule == "no_new_failures" and not self._failed_must_pass:
            repeats = range(results.repeats, results.repeats + gates.RERUNS)
            yield [Trial(case, repeat) for case in self._changed_cases()[1] for repeat in repeats]

    def _settle_slices(self, seen: set[int]) -> Iterator[list[Trial]]:
        for guard in self._slices:
            guard.sample.grow_to(len(seen.intersection(guard.sample.order)))
        unsettled = self._slices
        while unsettled := [guard for guard in unsettled if guard.passed() is None]:
            steps = [
                (guard.sample, stopping.next_slice_look(guard.sample.cases, len(guard.sample.order)))
                for guard in unsettled
            ]
            yield self._trials(case for sample, look in steps for case in sample.order[sample.cases : look])
            for sample, look in steps:
                sample.grow_to(look)

    def _trials(self, cases: Iterable[int]) -> list[Trial]:
        run, repeats = self._results.run, range(self._results.repeats)
        return [Trial(case, repeat) for case in cases if case not in run for repeat in repeats]

    def _grow_to(self, cases: int) -> None:
        for sample in self._samples.values():
            sample.grow_to(cases)

    def _outcome_is_known(self) -> bool:
        outcomes = [bar.outcome() for bar in self._bars]
        outcomes += [(guard.passed(), False) for guard in self._guards]
        outcomes += [(found.passed, found.futile) for found in self._counted_findings()]
        return all(passed for passed, _ in outcomes) or any(passed is False or futile for passed, futile in outcomes)

    def _counted_findings(self) -> list[Finding]:
        findings = gates.caps(self._policy, self._results, self._pass_scores)
        if self._must_pass:
            findings.append(gates.must_pass(len(self._failed_must_pass), len(self._must_pass)))
        if self._policy.min_cases > 1:
            findings.append(gates.min_cases(self._policy.min_cases, self._results.cases))
        return [*findings, gates.scores_something(self._metric, self._samples[self._metric])]

    @cached_property
    def _failed_must_pass(self) -> list[int]:
        """Must-pass cases are all in the first batch."""
        needs = [(self._results.candidate[name], self._pass_scores[name]) for name in self._must_pass_on]
        return [case for case in self._must_pass if any(min(scores.of(case)) < least for scores, least in needs)]

    def _changed_cases(self) -> tuple[list[int], list[int], list[int]]:
        """The fixed, the broken and the flaky."""
        results, policy = self._results, self._policy
        baseline, candidate = results.baseline[self._metric], results.candidate[self._metric]
        least = (policy.margin if policy.rule == "no_new_failures" else 0) + gates.ROUNDING
        fixed, broken, flaky = [], [], []
        for case in sorted(results.run):
            change = candidate.mean(case) - baseline.mean(case)
            excused = case in results.reruns and not gates.confirmed(results.reruns[case], policy.margin)
            if change > least:
                fixed.append(case)
            elif change < -least and not excused:
                broken.append(case)
            if excused or (results.repeats > 1 and max(baseline.spread(case), candidate.spread(case)) >= 0.5):
                flaky.append(case)
        return fixed, broken, flaky

    def _metric_result(self, name: str) -> MetricResult:
        sample, usual = self._samples[name], self._policy.alpha
        bars = ((bar.height, bar.alpha, bar.policy_alpha) for bar in self._bars if bar.metric == name)
        height, level, alpha = next(bars, (0.0, usual, usual))
        level = gates.level_for(sample, level)
        return MetricResult(
            cases=sample.cases,
            baseline=sample.baseline,
            candidate=sample.candidate,
            delta=sample.delta,
            interval=sample.differences.interval(level, height),
            confidence=1 - 2 * alpha,
            p_value=min(1.0, sample.differences.p_value(height) * (alpha / level)),
        )


def _slice_result(guard: Guard, regressed: bool) -> SliceResult:
    sample = guard.sample
    return SliceResult(
        name=guard.name,
        cases=sample.cases,
        baseline=sample.baseline,
        candidate=sample.candidate,
        delta=sample.delta,
        interval=sample.differences.interval(gates.level_for(sample, guard.alpha), -guard.tolerance),
        regressed=regressed,
    )


def _conclude(findings: Sequence[Finding]) -> tuple[Verdict, str, int | None]:
    """The verdict, its reason and the cases still wanted. The first finding is the rule's."""
    if failed := [found.detail for found in findings if found.passed is False]:
        return Verdict.REJECTED, _sentence("; also, ".join(failed)), None
    undecided = [found for found in findings if found.passed is None]
    if not undecided:
        return Verdict.QUALIFIED, _sentence(findings[0].detail), None
    # What no number of cases can cure comes first, then what needs the most.
    worst = max(undecided, key=lambda found: (found.futile, found.more_cases is None, found.more_cases))
    if worst.more_cases is None:
        return Verdict.INCONCLUSIVE, _sentence(worst.detail), None
    wanted = f"about {worst.more_cases:,} more case{'' if worst.more_cases == 1 else 's'} would settle it"
    if worst.leans_against:
        wanted += ", probably as a rejection"
    return Verdict.INCONCLUSIVE, _sentence(f"{worst.detail}; {wanted}"), worst.more_cases


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
