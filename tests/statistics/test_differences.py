import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from forge_evolution.statistics import stopping
from forge_evolution.statistics.differences import Differences, critical_z
from tests.statistics.simulation import compare, table

samples = st.dictionaries(
    st.one_of(st.sampled_from([-1.0, 0.0, 1.0]), st.floats(-1, 1)), st.integers(1, 30_000), min_size=1, max_size=6
).map(lambda counts: Differences(tuple(sorted(counts.items()))))
bars = st.one_of(st.just(0.0), st.floats(-0.99, 0.99))
levels = st.sampled_from([0.25, 0.05, 0.01, 1e-6, 1e-12])


@pytest.mark.parametrize(
    ("wins", "losses"), [(0, 3), (4, 0), (5, 0), (6, 1), (7, 1), (9, 9), (3, 12), (60, 42), (5100, 4930)]
)
def test_improve_on_pass_fail_is_the_exact_mcnemar_test(wins, losses):
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    decision = compare(table(wins, losses, wins + losses + 15), rule="improve", full=True)
    assert decision.metrics["accuracy"].p_value == pytest.approx(expected, rel=1e-9)
    assert (decision.verdict == "qualified") == (expected <= 0.05)


@pytest.mark.parametrize(("losses", "cases"), [(0, 5), (0, 20), (1, 20), (10, 20), (3, 200), (80, 2000)])
def test_with_only_losses_the_bound_is_clopper_pearson(losses, cases):
    seen = Differences(((-1.0, losses), (0.0, cases - losses)) if losses else ((0.0, cases),))
    low = seen.interval(0.05, -0.05)[0]
    assert stats.binom.cdf(losses, cases, -low) == pytest.approx(0.05, rel=0.03)
    assert stats.binom.cdf(losses, cases, -low) < 0.0501


@pytest.mark.parametrize("cases", [3, 20, 200])
def test_the_interval_matches_drawing_dirichlet_weights(cases):
    rng = np.random.default_rng(cases)
    values = rng.beta(0.5, 2, cases) - 0.2
    weights = stats.dirichlet.rvs(np.ones(cases + 1), 40_000, random_state=rng)
    result = compare([(0.2, 0.2 + value) for value in values], graded=True, full=True).metrics["accuracy"]
    assert np.mean(weights @ [*values, -1] < result.interval[0]) == pytest.approx(0.045, abs=0.004)
    assert np.mean(weights @ [*values, 1] > result.interval[1]) == pytest.approx(0.045, abs=0.004)


def test_on_many_graded_cases_the_interval_is_the_paired_t_interval():
    old, new = np.random.default_rng(0).random((2, 20_000))
    expected = stats.ttest_rel(new, old).confidence_interval(0.91)
    result = compare(list(zip(old.tolist(), new.tolist(), strict=True)), graded=True, full=True).metrics["accuracy"]
    assert result.interval == pytest.approx(tuple(expected), abs=1e-4)


@given(levels)
def test_critical_values_match_scipy(level):
    assert critical_z(level) == pytest.approx(stats.norm.isf(level))


@given(samples, bars, levels)
def test_the_interval_holds_the_mean_and_agrees_with_the_test(seen, bar, level):
    low, high = seen.interval(level, bar)
    assert -1 <= low <= seen.mean + 1e-9
    assert seen.mean - 1e-9 <= high <= 1
    assert (low > bar) == (seen.p_value(bar) <= level)
    assert (high < bar) == ((-seen).p_value(-bar) <= level)


@given(samples, bars, st.sampled_from([0.25, 0.05, 1e-6]))
def test_there_is_always_a_number_of_cases_to_ask_for(seen, bar, level):
    assert stopping.cases_to_settle(seen, bar, level) >= 1
