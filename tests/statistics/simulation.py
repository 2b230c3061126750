"""Suites with a known truth, and a driver that plays the engine's part."""

import csv
import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import binom

from forge.workspace.settings import parse_toml
from forge_evolution.policy import Policy, recommend
from forge_evolution.statistics import Comparison, Observation, Trait, Verdict, stopping
from forge_evolution.statistics.differences import Differences
from forge_evolution.statistics.gates import Bar

PLAIN = Trait(None, False)


def drive(comparison, observe):
    """Runs a comparison to its end. Returns the decision and the batches that it asked for."""
    batches = []
    while batch := comparison.next_batch():
        batches.append(batch)
        for trial in batch:
            comparison.record(trial, *observe(trial))
    return comparison.decision(), batches


def scored(baseline, candidate):
    return Observation({"accuracy": baseline}, 0.1, 0.0), Observation({"accuracy": candidate}, 0.1, 0.0)


def compare(pairs, *, traits=None, graded=False, seed=0, full=False, **policy):
    """The decision on a (baseline, candidate) score for each case, the same on every repeat."""
    traits = traits or [PLAIN] * len(pairs)
    comparison = Comparison(Policy(**policy), traits, {"accuracy": graded}, seed=seed, full=full)
    return drive(comparison, lambda trial: scored(*pairs[trial.case]))[0]


def table(wins, losses, cases):
    """Pass/fail pairs, sorted by outcome as files often are."""
    return [(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)] * (cases - wins - losses)


def flips(rng, cases, win, loss):
    return rng.choices([(0, 1), (1, 0), (1, 1)], [win, loss, 1 - win - loss], k=cases)


def shapes(mean):
    """Distributions of (baseline, candidate) whose true difference is `mean`: name -> (pairs, weights, graded)."""

    def flipping(share):
        share += abs(mean)
        return [(0, 1), (1, 0), (1, 1)], [(share + mean) / 2, (share - mean) / 2, 1 - share], False

    def rare(chance, loss):
        usual = (mean + chance * loss) / (1 - chance)
        return [(0.5, 0.5 + usual), (0.5 + loss / 2, 0.5 - loss / 2)], [1 - chance, chance], True

    steps = [(0.5, 0.5 + mean + step / 100) for step in range(-30, 31, 3)]
    return {
        "pass/fail, 2% flips": flipping(0.02),
        "pass/fail, 30% flips": flipping(0.3),
        "pass/fail, every case flips": ([(0, 1), (1, 0)], [(1 + mean) / 2, (1 - mean) / 2], False),
        "graded, even noise": (steps, [1] * len(steps), True),
        "graded, 2% total losses": rare(0.02, 1),
        "graded, 15% total losses": rare(0.15, 1),
        "graded, 5% total gains": rare(0.05, -1),
    }


def draw_and_compare(rng, cases, shape, **options):
    pairs, weights, graded = shape
    return compare(rng.choices(pairs, weights, k=cases), graded=graded, seed=rng.getrandbits(32), **options)


def exact_chances(cases, shape, bar, alpha=0.05):
    """The chances of qualified and of rejected, summed over every path through the looks. Up to three outcomes."""
    pairs, weights, graded = shape
    values = [new - old for old, new in pairs]
    chances = np.ones((1, 1))  # By the counts of each outcome but the last, among runs that are still going.
    ended = {True: 0.0, False: 0.0, None: 0.0}
    seen, look = 0, stopping.first_look(1, cases)
    while seen < cases:
        counts = np.arange(look - seen + 1)
        step = binom.pmf(counts, look - seen, weights[0])[:, None]
        if len(pairs) == 3:
            step = step * binom.pmf(counts, look - seen - counts[:, None], weights[1] / sum(weights[1:]))
        chances = fftconvolve(chances, step)
        for a, b in np.argwhere(chances > 1e-9).tolist():
            tally = (a, b, look - a - b) if len(pairs) == 3 else (a, look - a)
            points = tuple(sorted((value, n) for value, n in zip(values, tally, strict=True) if n))
            sample = SimpleNamespace(
                differences=Differences(points), cases=look, order=range(cases), complete=look == cases
            )
            passed, futile = Bar("rule", "accuracy", sample, bar, alpha, not graded).outcome()
            if passed is not None or futile:
                ended[passed] += chances[a, b]
                chances[a, b] = 0
        seen, look = look, stopping.next_look(look, cases)
    assert sum(ended.values()) > 0.9999
    return ended[True], ended[False]


def harmless_edit(rng, cases, *, noisy_sides=2, slices=0):
    """The decision of the recommended policy when nothing changed, but 5% of a noisy side's results flip."""
    policy = parse_toml(Policy, recommend(cases, "accuracy")[0].encode(), "policy.toml")
    usual = [rng.random() < 0.8 for _ in range(cases)]
    traits = [Trait(str(case % slices) if slices else None, False) for case in range(cases)]

    def observe(trial):
        results = [usual[trial.case] ^ (rng.random() < 0.05) for _ in range(2)]
        if noisy_sides == 1:
            results[rng.randrange(2)] = usual[trial.case]
        return scored(*results)

    return drive(Comparison(policy, traits, {"accuracy": False}, seed=rng.getrandbits(32), full=False), observe)[0]


def one_worse_case(rng, cases, fails):
    """The decision of `no_new_failures` when case 0 always passed and now fails this often, and 5% of the rest flip."""

    def observe(trial):
        return scored(1, rng.random() >= fails) if trial.case == 0 else scored(rng.random() > 0.05, rng.random() > 0.05)

    policy, seed = Policy(rule="no_new_failures"), rng.getrandbits(32)
    return drive(Comparison(policy, [PLAIN] * cases, {"accuracy": False}, seed=seed, full=False), observe)[0]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def both_ways(rows, systems, slice_by=None):
    """A suite, as pairs and traits, for each system against each other."""
    traits = [Trait(row.get(slice_by), False) for row in rows]
    return [
        ([(int(row[old]), int(row[new])) for row in rows], traits) for old, new in itertools.permutations(systems, 2)
    ]


def published(data):
    """The published results in the folder of public data: name -> suites."""
    bbh = read_rows(data / "paired" / "bbh_codex_direct_vs_cot.csv")
    gsm8k = read_rows(data / "paired" / "gsm8k_4systems.csv")
    tasks = [list(rows) for _, rows in itertools.groupby(bbh, lambda row: row["task"])]
    return {
        "BBH, each task": [suite for rows in tasks for suite in both_ways(rows, ["direct", "cot"])],
        "BBH, whole file": both_ways(bbh, ["direct", "cot"]),
        "BBH, sliced by task": both_ways(bbh, ["direct", "cot"], "task"),
        "GSM8K": both_ways(gsm8k, [name for name in gsm8k[0] if name != "id"]),
    }


def replay(suites, seeds):
    """Early against full runs under `improve`.

    Returns how many times fewer cases ran, the share of runs that agree on qualifying, and each (full, early) count.
    """
    verdicts, cases, run = Counter(), 0, 0
    for number, (pairs, traits) in enumerate(suites):
        full = compare(pairs, traits=traits, rule="improve", full=True)
        for seed in range(number * seeds, (number + 1) * seeds):
            early = compare(pairs, traits=traits, rule="improve", seed=seed)
            verdicts[full.verdict, early.verdict] += 1
            cases += len(pairs)
            run += early.cases_run
    agreed = sum(count for both, count in verdicts.items() if both.count(Verdict.QUALIFIED) != 1)
    return cases / run, agreed / verdicts.total(), verdicts
