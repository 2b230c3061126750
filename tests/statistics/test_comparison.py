import math
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.errors import ForgeError
from forge_evolution.policy import Policy
from forge_evolution.statistics import Comparison, Decision, Observation, Trait, Trial
from tests.statistics.simulation import PLAIN, compare, drive, flips, scored, table

GOOD = Observation({"accuracy": 1, "safe": 1}, 0.1, 0.001)


def start(cases, *, traits=None, seed=0, full=False, **policy):
    return Comparison(Policy(**policy), traits or [PLAIN] * cases, {"accuracy": False}, seed=seed, full=full)


def with_two_metrics(cases, candidate, *, traits=None, **policy):
    """The baseline is always GOOD."""
    metrics = {"accuracy": False, "safe": False}
    comparison = Comparison(Policy(metric="accuracy", **policy), traits or [PLAIN] * cases, metrics, seed=0, full=False)
    return drive(comparison, lambda trial: (GOOD, candidate(trial.case)))[0]


def unsafe_below(cases):
    return lambda case: GOOD._replace(scores={"accuracy": 1, "safe": case >= cases})


@pytest.mark.parametrize(
    ("pairs", "policy", "verdict"),
    [
        (table(30, 5, 200), {"rule": "improve"}, "qualified"),
        (table(8, 5, 200), {"rule": "improve"}, "inconclusive"),
        (table(5, 30, 200), {"rule": "improve"}, "rejected"),
        (table(10, 0, 200), {"rule": "improve", "margin": 0.2}, "rejected"),
        (table(3, 3, 200), {}, "qualified"),
        (table(0, 0, 20), {}, "inconclusive"),
        (table(3, 30, 200), {}, "rejected"),
    ],
)
def test_the_verdict_follows_the_interval(pairs, policy, verdict):
    decision = compare(pairs, full=True, **policy)
    assert decision.verdict == verdict
    assert (decision.more_cases is not None) == (verdict == "inconclusive")
    assert Decision.model_validate_json(decision.to_bytes()) == decision


scores = st.one_of(st.sampled_from([0, 1]), st.floats(0, 1))


@given(
    st.lists(st.tuples(scores, scores, st.integers(1, 80)), min_size=1, max_size=5),
    st.sampled_from([("improve", 0), ("improve", 0.1), ("non_inferior", 0.1)]),
    st.integers(0, 99),
)
def test_the_interval_never_contradicts_the_verdict(groups, rule, seed):
    pairs = [(old, new) for old, new, count in groups for _ in range(count)]
    decision = compare(pairs, graded=True, seed=seed, rule=rule[0], margin=rule[1])
    bar, result = rule[1] if rule[0] == "improve" else -rule[1], decision.metrics["accuracy"]
    assert (decision.verdict == "rejected") == (result.interval[1] < bar)
    if decision.verdict == "qualified":
        assert result.interval[0] > bar
        assert result.p_value <= 0.05
    elif result.candidate > 0:
        assert result.interval[0] <= bar


def test_an_inconclusive_verdict_says_when_more_cases_would_probably_reject():
    assert compare(table(5, 8, 200), rule="improve", full=True).reason.endswith("settle it, probably as a rejection.")
    assert compare(table(8, 5, 200), rule="improve", full=True).reason.endswith("settle it.")


def test_slicing_by_an_id_is_refused():
    with pytest.raises(ForgeError, match="10,001 slices"):
        start(0, traits=[Trait(str(case), False) for case in range(10_001)])


def test_the_cases_asked_for_would_settle_it():
    more = compare(table(0, 0, 20)).more_cases
    assert compare(table(0, 0, 20 + more)).verdict == "qualified"
    assert compare(table(0, 0, 20 + more * 3 // 4)).verdict == "inconclusive"


@pytest.mark.parametrize("rule", ["improve", "non_inferior", "no_new_failures"])
def test_a_candidate_that_scores_nothing_never_qualifies(rule):
    decision = compare([(0, 0)] * 500, rule=rule, full=True)
    assert decision.verdict == "inconclusive"
    assert "scored 0" in decision.reason
    assert compare([(0, 0)] * 500, rule=rule).verdict == "inconclusive"


def test_a_file_sorted_by_outcome_does_not_mislead_an_early_stop():
    assert all(compare(table(100, 400, 1000), rule="improve", seed=seed).verdict != "qualified" for seed in range(50))


def test_the_order_of_cases_is_the_same_in_every_python():
    assert [trial.case for trial in start(8, seed=1).next_batch()] == [0, 3, 5, 4, 6, 2, 7, 1]


def test_the_order_of_replies_changes_nothing():
    def run(arrival):
        comparison, asked = Comparison(Policy(repeats=3), [PLAIN] * 300, {"accuracy": True}, seed=1, full=False), []
        while batch := comparison.next_batch():
            asked.append(batch)
            for trial in arrival(batch):
                rng = random.Random(str(trial))
                comparison.record(trial, *scored(rng.random(), rng.random()))
        return asked, comparison.decision()

    assert run(list) == run(reversed)


def test_a_large_close_suite_takes_few_batches_and_no_trial_twice():
    pairs = table(3100, 2960, 30_000)
    traits = [Trait(str(case % 3), case % 1000 == 0) for case in range(30_000)]
    _, batches = drive(start(30_000, traits=traits, rule="improve"), lambda trial: scored(*pairs[trial.case]))
    trials = [trial for batch in batches for trial in batch]
    assert 10 < len(batches) <= 36
    assert len(trials) == len(set(trials))


def test_full_asks_for_every_trial_at_once():
    assert sorted(start(50, full=True, repeats=2).next_batch()) == [(c, r) for c in range(50) for r in range(2)]


def test_there_is_no_verdict_on_missing_stray_or_invalid_results():
    comparison = start(2)
    assert len(comparison.next_batch()) == 2
    comparison.record(Trial(0, 0), *scored(1, 1))
    for wrong in (math.nan, 1.5, -0.1):
        with pytest.raises(ForgeError, match="no score between 0 and 1"):
            comparison.record(Trial(1, 0), *scored(1, wrong))
    with pytest.raises(ForgeError, match="already recorded"):
        comparison.record(Trial(0, 0), *scored(1, 1))
    with pytest.raises(ForgeError, match="no verdict"):
        comparison.decision()
    assert comparison.next_batch() == [Trial(1, 0)]
    with pytest.raises(ForgeError, match="no cases"):
        start(0)


@pytest.mark.parametrize("repeats", [1, 3])
def test_no_new_failures_tells_a_steady_failure_from_a_flake(repeats):
    def observe(trial):
        return scored(trial.case != 2, trial.case != 0 and trial != (1, 0))

    decision, batches = drive(start(20, rule="no_new_failures", repeats=repeats), observe)
    assert (decision.verdict, decision.broken, decision.flaky, decision.fixed) == ("rejected", [0], [1], [2])
    assert {trial.case for trial in batches[1]} == {0, 1}
    assert decision.metrics["accuracy"].candidate == pytest.approx((19 - 1 / repeats) / 20)


@pytest.mark.parametrize(("score", "verdict"), [(0.7, "qualified"), (0.6, "rejected")])
def test_a_graded_case_newly_fails_when_it_drops_by_more_than_the_margin(score, verdict):
    assert compare([(0.8, score)] + [(0.8, 0.8)] * 9, graded=True, rule="no_new_failures").verdict == verdict


def test_no_new_failures_does_not_excuse_many_flakes_at_once():
    decision, _ = drive(start(20, rule="no_new_failures"), lambda trial: scored(1, trial.case > 7 or trial.repeat > 0))
    assert (decision.verdict, decision.broken) == ("rejected", [])


def test_a_must_pass_case_is_never_skipped_and_does_not_bias_the_estimate():
    traits = [Trait(None, case >= 900) for case in range(1000)]
    passing = compare(table(600, 0, 1000), traits=traits, rule="improve")
    assert (passing.verdict, passing.stopped_early) == ("qualified", True)
    assert passing.metrics == compare(table(600, 0, 1000), rule="improve").metrics
    failing = compare([*table(600, 0, 999), (0, 0)], traits=traits, rule="improve")
    assert (failing.verdict, failing.failed_must_pass) == ("rejected", [999])
    assert "1 must-pass case failed" in failing.reason


def test_a_must_pass_case_must_pass_every_repeat_and_every_pass_fail_metric():
    traits = [Trait(None, True)] + [PLAIN] * 99
    decision, _ = drive(start(100, traits=traits, repeats=3), lambda trial: scored(1, trial != (0, 2)))
    assert (decision.failed_must_pass, decision.flaky) == ([0], [0])
    assert with_two_metrics(100, unsafe_below(1), traits=traits).failed_must_pass == [0]


def test_pass_score_says_when_a_graded_must_pass_case_passes():
    options = {"traits": [Trait(None, True)] * 100, "graded": True}
    assert compare([(0.8, 0.8)] * 100, **options).verdict == "rejected"
    assert compare([(0.8, 0.8)] * 100, pass_score=0.8, **options).verdict == "qualified"


def test_an_early_stop_does_not_skip_a_small_slice_that_got_worse():
    pairs = flips(random.Random(0), 1970, 0.5, 0) + table(0, 15, 30)
    traits = [Trait("refunds" if case >= 1970 else str(case % 4), False) for case in range(2000)]
    for seed in range(100):
        decision = compare(pairs, traits=traits, rule="improve", seed=seed)
        assert (decision.verdict, decision.stopped_early) == ("rejected", True)
        assert [part.name for part in decision.slices if part.regressed] == ["refunds"]
        assert "'refunds'" in decision.reason


def test_a_slice_may_lose_what_its_margin_allows():
    pairs, traits = table(0, 30, 2000), [Trait(str(case // 1000), False) for case in range(2000)]
    assert compare(pairs, traits=traits).verdict == "qualified"
    assert compare(pairs, traits=traits, slice_margin=0).verdict == "rejected"


@pytest.mark.parametrize(
    ("unsafe", "allowed", "verdict"),
    [
        (2, {}, "qualified"),
        (60, {}, "rejected"),
        (60, {"safe": 1}, "qualified"),
        (60, {"safe": 0.5}, "qualified"),
        (60, {"safe": 0.1}, "rejected"),
        (2, {"safe": 0.02}, "inconclusive"),
    ],
)
def test_another_metric_may_lose_only_what_is_allowed(unsafe, allowed, verdict):
    decision = with_two_metrics(200, unsafe_below(unsafe), allowed_regressions=allowed)
    assert decision.verdict == verdict
    assert ("safe" in decision.reason) == (verdict != "qualified")


@pytest.mark.parametrize(
    ("cap", "candidate", "most", "named"),
    [
        ({"max_violations": {"safe": 2}}, unsafe_below, 2, "failed safe"),
        ({"max_p95_seconds": 2}, lambda n: lambda case: GOOD._replace(seconds=3 if case < n else 2), 50, "latency"),
        ({"max_cost_per_case": 0.003}, lambda n: lambda case: GOOD._replace(cost=0.1 * (case < n)), 30, "cost cap"),
    ],
)
def test_a_cap_is_exact_over_the_whole_suite(cap, candidate, most, named):
    within, over, far_over = (with_two_metrics(1000, candidate(n), **cap) for n in (most, most + 1, 1000))
    assert (within.verdict, within.cases_run) == ("qualified", 1000)
    assert over.verdict == far_over.verdict == "rejected"
    assert named in over.reason
    assert far_over.cases_run < 100


def test_a_cost_cap_never_passes_on_an_unknown_price():
    decision = with_two_metrics(200, lambda case: GOOD._replace(cost=None if case == 7 else 0), max_cost_per_case=1)
    assert (decision.verdict, decision.more_cases) == ("inconclusive", None)
    assert "price is unknown" in decision.reason


def test_min_cases_delays_a_stop_and_blocks_a_small_suite():
    assert compare(table(900, 0, 1000), rule="improve", min_cases=300).cases_run == 300
    decision = compare(table(90, 0, 100), rule="improve", min_cases=300)
    assert (decision.verdict, decision.more_cases) == ("inconclusive", 200)


def test_importing_the_statistics_loads_no_numerical_library():
    code = "import sys, forge_evolution.statistics; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"forge_evolution.statistics", "numpy", "scipy"}.intersection(loaded) == {"forge_evolution.statistics"}


def test_nothing_is_rerun_once_a_must_pass_case_has_failed():
    comparison = start(20, traits=[Trait(None, case == 0) for case in range(20)], rule="no_new_failures")
    decision, batches = drive(comparison, lambda trial: scored(1, trial.case > 1))
    assert (decision.verdict, decision.broken, len(batches)) == ("rejected", [0, 1], 1)
    assert "must-pass" in decision.reason and "rerun" not in decision.reason
