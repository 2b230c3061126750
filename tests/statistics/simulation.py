"""Suites with a known truth, and a driver that plays the engine's part."""

from forge_evolution.policy import Policy
from forge_evolution.statistics import Comparison, Observation, Trait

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
