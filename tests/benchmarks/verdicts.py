"""Prints the figures in docs/decisions/statistics.md: python -m tests.benchmarks.verdicts [SECTION ...]

The replays need FORGE_TEST_DATA. Every section is seeded.
"""

import csv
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
from tests.statistics.simulation import compare, draw_and_compare, exact_chances, flips, harmless_edit, shapes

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


def savings():
    """Early against full runs under `improve`, on 400 simulated cases."""
    rng = random.Random(4)
    for win, loss in [(0.02, 0.02), (0.05, 0.05), (0.12, 0.12), (0.086, 0.034)]:
        suites = [(flips(rng, 400, win, loss), None) for _ in range(1000)]
        _replay(f"{win:.1%} fixed, {loss:.1%} broken", suites, 1)


def replays():
    """Early against full runs under `improve`, on published results, in both directions."""
    folder = Path(os.environ["FORGE_TEST_DATA"]) / "paired"
    bbh, gsm8k = _rows(folder / "bbh_codex_direct_vs_cot.csv"), _rows(folder / "gsm8k_4systems.csv")
    tasks = [list(rows) for _, rows in itertools.groupby(bbh, lambda row: row["task"])]
    _replay("BBH, each task", [suite for rows in tasks for suite in _suites(rows, ["direct", "cot"])], 200)
    _replay("BBH, whole file", _suites(bbh, ["direct", "cot"]), 200)
    _replay("BBH, whole file, sliced by task", _suites(bbh, ["direct", "cot"], "task"), 100)
    _replay("GSM8K", _suites(gsm8k, [name for name in gsm8k[0] if name != "id"]), 200)


def scale():
    """100,000 graded cases with two metrics: seconds in all, and the peak of traced memory."""
    rng = random.Random(5)
    sides = [Observation({"a": rng.random(), "b": rng.random()}, 0.1, 0.001) for _ in range(100_001)]
    caps = {"max_cost_per_case": 1, "max_p95_seconds": 1, "max_violations": {"b": 100_000}}
    for name, slices, policy, full in [("full", 1, {}, True), ("100 slices", 100, {}, True), ("caps", 1, caps, False)]:
        traits = [Trait(str(case % slices), False) for case in range(100_000)]
        for traced in (True, False):
            if traced:
                tracemalloc.start()
            start, batches = time.process_time(), 0
            comparison = Comparison(Policy(metric="a", **policy), traits, {"a": True, "b": True}, seed=0, full=full)
            while batch := comparison.next_batch():
                batches += 1
                for trial in batch:
                    comparison.record(trial, sides[trial.case], sides[trial.case + 1])
            comparison.decision()
            if traced:
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
        print(f"{name}: {time.process_time() - start:.2f} s, {peak / 1e6:.0f} MB, {batches} batches")


def _rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _suites(rows, systems, slice_by=None):
    traits = [Trait(row.get(slice_by), False) for row in rows]
    return [
        ([(int(row[old]), int(row[new])) for row in rows], traits) for old, new in itertools.permutations(systems, 2)
    ]


def _replay(name, suites, seeds):
    outcomes, cases, run = Counter(), 0, 0
    for number, (pairs, traits) in enumerate(suites):
        full = compare(pairs, traits=traits, rule="improve", full=True)
        for seed in range(number * seeds, (number + 1) * seeds):
            early = compare(pairs, traits=traits, rule="improve", seed=seed)
            outcomes[full.verdict, early.verdict] += 1
            cases += len(pairs)
            run += early.cases_run
    differ = {f"{full} -> {early}": count for (full, early), count in outcomes.items() if full != early}
    crossed = sum(count for change, count in differ.items() if Verdict.QUALIFIED in change)
    runs = outcomes.total()
    print(
        f"{name}: {cases / run:.2f}x fewer calls; same on qualifying {1 - crossed / runs:.2%}, "
        f"same word {1 - sum(differ.values()) / runs:.2%}, of {runs} runs {differ}"
    )


if __name__ == "__main__":
    sections = {
        run.__name__: run for run in (false_passes, false_passes_drawn, coverage, harmless, savings, replays, scale)
    }
    for section in sys.argv[1:] or sections:
        print(f"\n{sections[section].__doc__}")
        sections[section]()
