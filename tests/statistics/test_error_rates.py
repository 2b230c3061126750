import random
import tomllib

import numpy as np
import pytest
from scipy import stats

from forge_evolution.policy import SMALL_SUITE, Policy, recommend
from forge_evolution.statistics import Comparison, Trait, Trial, stopping
from forge_evolution.statistics.differences import Differences
from tests.statistics.simulation import (
    PLAIN,
    both_ways,
    compare,
    draw_and_compare,
    drive,
    exact_chances,
    flips,
    harmless_edit,
    one_worse_case,
    published,
    read_rows,
    replay,
    scored,
    shapes,
    table,
)


@pytest.mark.parametrize("bar", [0, 0.05, -0.05, -0.2])
@pytest.mark.parametrize("cases", [20, 200, 2000])
def test_a_change_on_the_bar_qualifies_no_more_often_than_alpha(cases, bar):
    for name, shape in shapes(bar).items():
        # Three outcomes on 2,000 cases take too long to sum here. The benchmark does it.
        if len(shape[0]) == 2 or (len(shape[0]) == 3 and cases < 2000):
            assert exact_chances(cases, shape, bar)[0] <= 0.05, name


def test_whole_comparisons_qualify_as_often_as_the_sum_over_paths_says():
    rng, shape = random.Random(0), shapes(0.02)["pass/fail, 30% flips"]
    passes = sum(draw_and_compare(rng, 200, shape).verdict == "qualified" for _ in range(400))
    assert stats.binomtest(passes, 400, exact_chances(200, shape, -0.05)[0]).pvalue > 0.01


@pytest.mark.parametrize("truth", [-0.15, 0, 0.15])
def test_the_interval_holds_the_truth_after_a_stop(truth):
    rng, shape = random.Random(1), shapes(truth)["pass/fail, 30% flips"]
    decisions = [draw_and_compare(rng, 400, shape, rule="improve") for _ in range(200)]
    intervals = [decision.metrics["accuracy"].interval for decision in decisions if decision.stopped_early]
    assert len(intervals) > 100
    assert sum(low <= truth <= high for low, high in intervals) >= 0.9 * len(intervals)


def test_repeats_of_a_case_do_not_count_as_more_cases():
    pairs = [(0, 1)] * 2 + [(1, 1)] * 18
    decision = compare(pairs, rule="improve", repeats=10)
    result = decision.metrics["accuracy"]
    assert (decision.verdict, result.cases) == ("inconclusive", 20)
    assert result.p_value >= 0.5**2


def test_closely_matched_suites_take_half_the_calls_and_keep_their_outcome():
    rng = random.Random(2)
    saving, agreed, _ = replay([(flips(rng, 400, 0.04, 0.04), None) for _ in range(600)], 1)
    assert saving >= 2
    assert agreed >= 0.99


@pytest.mark.parametrize(("name", "seeds", "least"), [("BBH, each task", 10, 3), ("GSM8K", 40, 8)])
def test_published_results_take_far_fewer_calls_and_keep_their_outcome(public_data, name, seeds, least):
    saving, agreed, verdicts = replay(published(public_data)[name], seeds)
    # A few hundred replays are noisy, so these allow for chance. The benchmark has the figures.
    assert saving > least * 0.95
    assert stats.binomtest(round(agreed * verdicts.total()), verdicts.total(), 0.99, alternative="less").pvalue > 0.05


def test_a_bad_start_does_not_reject_a_large_suite():
    start = Comparison(Policy(), [PLAIN] * 10_000, {"accuracy": False}, seed=0, full=False).next_batch()
    pairs = table(0, 0, 10_000)
    for trial in start[:7]:
        pairs[trial.case] = (1, 0)
    pairs = [(0, 1) if case % 50 == 0 and Trial(case, 0) not in start else pair for case, pair in enumerate(pairs)]
    assert compare(pairs, rule="improve").verdict == "qualified"


@pytest.mark.parametrize("cases", [20, 200, 2000])
def test_no_new_failures_always_catches_a_steady_failure_among_flakes(cases):
    rng = random.Random(6)
    for _ in range(10):
        decision = one_worse_case(rng, cases, 1)
        assert (decision.verdict, decision.broken[0]) == ("rejected", 0)


@pytest.mark.parametrize(("cases", "slices"), [(20, 0), (99, 5), (200, 0), (200, 10)])
def test_a_harmless_edit_passes_the_recommended_policy(cases, slices):
    rng = random.Random(3)
    assert sum(harmless_edit(rng, cases, slices=slices).verdict == "qualified" for _ in range(300)) >= 270


def test_the_recommended_margin_is_wide_enough_at_every_size_and_no_wider_than_it_need_be():
    def margin(cases):
        return tomllib.loads(recommend(cases, "accuracy")[0])["margin"]

    def passes(wins, losses, cases, allowed):
        points = tuple((value, n) for value, n in [(-1, losses), (0, cases - wins - losses), (1, wins)] if n)
        return Differences(points).p_value(-allowed) <= 0.05 * stopping.FINAL_SHARE

    def chance_to_pass(cases, allowed, flip=0.0475):
        total, wins = 0.0, 0
        for losses in range(*map(int, stats.binom.interval(0.9999, cases, flip))):
            while not passes(wins, losses, cases, allowed):
                wins += 1
            total += stats.binom.pmf(losses, cases, flip) * stats.binom.sf(wins - 1, cases - losses, flip / (1 - flip))
        return total

    # The hardest size for each margin is the first that gets it.
    margins = np.array([margin(cases) for cases in range(SMALL_SUITE, 10_000)])
    for cases in [SMALL_SUITE, *(np.flatnonzero(np.diff(margins)) + SMALL_SUITE + 1).tolist()]:
        assert chance_to_pass(cases, margin(cases)) > 0.915, cases
        assert chance_to_pass(cases, margin(cases) * 0.85) < 0.9, cases


def test_a_few_coin_flip_cases_rarely_fail_no_new_failures():
    rng = random.Random(4)

    def observe(trial):
        return scored(rng.randrange(2), rng.randrange(2)) if trial.case < 5 else scored(1, 1)

    policy = Policy(rule="no_new_failures")
    runs = [Comparison(policy, [PLAIN] * 30, {"accuracy": False}, seed=0, full=False) for _ in range(300)]
    assert sum(drive(run, observe)[0].verdict == "qualified" for run in runs) >= 285


def test_many_slices_do_not_raise_false_alarms():
    rng, traits = random.Random(5), [Trait(str(case % 20), False) for case in range(1000)]
    decisions = [compare(flips(rng, 1000, 0.2, 0.2), traits=traits, rule="improve", full=True) for _ in range(100)]
    alarms = sum(any(part.regressed for part in decision.slices) for decision in decisions)
    assert stats.binomtest(alarms, 100, 0.05, alternative="greater").pvalue > 0.05


def test_the_broken_banking_prompt_is_rejected_for_its_class(public_data):
    pairs, traits = both_ways(read_rows(public_data / "banking77" / "outcomes.csv"), ["good", "broken"], "label")[0]
    assert compare(pairs, margin=0.12, full=True).verdict == "qualified"
    [name] = [part.name for part in compare(pairs, traits=traits, margin=0.12, full=True).slices if part.regressed]
    for seed in range(100):
        decision = compare(pairs, traits=traits, margin=0.12, seed=seed)
        assert decision.verdict == "rejected"
        assert name in decision.reason
