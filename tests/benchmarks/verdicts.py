"""Prints the figures in docs/decisions/statistics.md: python -m tests.benchmarks.verdicts [SECTION ...]

The sections on public data need FORGE_TEST_DATA. Every section is seeded.
"""

import itertools
import os
import random
import sys
import time
import tracemalloc
from collections import Counter
from pathlib import Path

from forge_evolution.policy import Policy, recommend
from forge_evolution.statistics import Comparison, Observation, Trait, Verdict
from tests.statistics.simulation import (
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
    shapes,
)

SIZES = (20, 200, 2000)
BARS = [("improve", 0), ("improve", 0.05), ("non_inferior", 0.05), ("non_inferior", 0.2)]


def false_passes():
    """A change exactly on the bar, with early stopping: the chance that it qualifies (and that it is rejected)."""
    for rule, margin in BARS:
        bar = margin if rule == "improve" else -margin
        for name, shape in shapes(bar).items():
            if len(shape[0]) <= 3:
                cells = ["{}: {:.2%} ({:.2%})".format(cases, *exact_chances(cases, shape, bar)) for cases in SIZES]
                print(f"{rule} {margin}, {name}:", ", ".join(cells))
    # McNemar's slack is least where flips are many.
    for cases in (20_000, 100_000):
        chance = exact_chances(cases, shapes(0)["pass/fail, every case flips"], 0)[0]
        print(f"improve 0, every case flips: {cases}: {chance:.2%}")


def false_passes_drawn():
    """The same by drawing whole comparisons: 200 for each of the four bars and seven distributions."""
    rng = random.Random(1)
    for cases in SIZES:
        verdicts = Counter(
            draw_and_compare(rng, cases, shape, rule=rule, margin=margin).verdict
            for rule, margin in BARS
            for shape in shapes(margin if rule == "improve" else -margin).values()
            for _ in range(200)
        )
        print(f"{cases} cases: {verdicts[Verdict.QUALIFIED] / verdicts.total():.2%} qualified")


def coverage():
    """How often the 90% interval holds the true difference, with early stopping."""
    rng = random.Random(2)
    for rule, cases in itertools.product(["improve", "non_inferior"], [200, 2000]):
        shares = []
        for truth in (-0.2, -0.1, -0.05, 0, 0.05, 0.1, 0.2):
            for name in ("pass/fail, 30% flips", "graded, 15% total losses"):
                results = [draw_and_compare(rng, cases, shapes(truth)[name], rule=rule) for _ in range(400)]
                intervals = [decision.metrics["accuracy"].interval for decision in results]
                shares.append(sum(low <= truth <= high for low, high in intervals) / len(intervals))
        print(f"{rule}, {cases} cases: {min(shares):.1%} to {max(shares):.1%}")


def harmless():
    """How often a harmless edit passes the recommended policy."""
    rng = random.Random(3)
    for cases in (20, 99, 100, 200, 500, 2000):
        runs = min(2000, 1_000_000 // cases)
        cells = []
        for name, kind in [("one side", {"noisy_sides": 1}), ("both", {}), ("both, 10 slices", {"slices": 10})]:
            passes = sum(harmless_edit(rng, cases, **kind).verdict == Verdict.QUALIFIED for _ in range(runs))
            cells.append(f"{name} {passes / runs:.1%}")
        rule = " ".join(line for line in recommend(cases, "m")[0].splitlines() if line.startswith(("rule", "margin")))
        print(f"{cases} cases, {rule}:", ", ".join(cells))


def new_failures():
    """How often `no_new_failures` names a case that always passed and now fails some share of its runs."""
    rng = random.Random(6)
    for cases, fails in [(20, 1), (200, 1), (2000, 1), (20, 0.9), (20, 0.5)]:
        runs = 40_000 // cases * (5 if cases > 20 else 1)
        caught = sum(0 in one_worse_case(rng, cases, fails).broken for _ in range(runs))
        print(f"{cases} cases, failing {fails:.0%} of runs: {caught / runs:.1%} of {runs}")


def savings():
    """Early against full runs under `improve`, on 400 simulated cases."""
    rng = random.Random(4)
    for win, loss in [(0.02, 0.02), (0.05, 0.05), (0.12, 0.12), (0.086, 0.034)]:
        suites = [(flips(rng, 400, win, loss), None) for _ in range(2000)]
        _print_replay(f"{win:.1%} fixed, {loss:.1%} broken", suites, 1)


def replays():
    """Early against full runs under `improve`, on published results, in both directions."""
    for name, suites in published(Path(os.environ["FORGE_TEST_DATA"])).items():
        _print_replay(name, suites, 200)


def banking():
    """The `broken` prompt against `good`, under `non_inferior` with margin 0.12 and a slice for each class."""
    rows = read_rows(Path(os.environ["FORGE_TEST_DATA"]) / "banking77" / "outcomes.csv")
    pairs, traits = both_ways(rows, ["good", "broken"], "label")[0]
    decisions = [compare(pairs, traits=traits, margin=0.12, seed=seed) for seed in range(2000)]
    print(Counter((str(d.verdict), *(part.name for part in d.slices if part.regressed)) for d in decisions))
    print(compare(pairs, traits=traits, margin=0.12, full=True).reason)


def scale():
    """Graded cases with two metrics: processor seconds at 10,000 and 100,000, and the peak of traced memory."""
    rng = random.Random(5)
    sides = [Observation({"a": rng.random(), "b": rng.random()}, 0.1, 0.001) for _ in range(100_001)]
    caps = {"max_cost_per_case": 1, "max_p95_seconds": 1, "max_violations": {"b": 100_000}}

    def seconds(cases, per_slice, policy, full):
        traits = [Trait(per_slice and str(case // per_slice), False) for case in range(cases)]
        start = time.process_time()
        comparison = Comparison(Policy(metric="a", **policy), traits, {"a": True, "b": True}, seed=0, full=full)
        drive(comparison, lambda trial: sides[trial.case : trial.case + 2])
        return time.process_time() - start

    for name, *kind in [("full", None, {}, True), ("caps", None, caps, False), ("slices of 100", 100, {}, False)]:
        small, large = (min(seconds(cases, *kind) for _ in range(3)) for cases in (10_000, 100_000))
        tracemalloc.start()
        seconds(100_000, *kind)
        print(f"{name}: {small:.3f} s, {large:.3f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


def _print_replay(name, suites, seeds):
    saving, agreed, verdicts = replay(suites, seeds)
    differ = {f"{full} -> {early}": count for (full, early), count in verdicts.items() if full != early}
    print(
        f"{name}: {saving:.2f}x fewer calls; same on qualifying {agreed:.2%}, "
        f"same word {1 - sum(differ.values()) / verdicts.total():.2%}, of {verdicts.total()} runs {differ}"
    )


if __name__ == "__main__":
    runs = false_passes, false_passes_drawn, coverage, harmless, new_failures, savings, replays, banking, scale
    sections = {run.__name__: run for run in runs}
    for section in sys.argv[1:] or sections:
        print(f"\n{sections[section].__doc__}")
        sections[section]()
