"""How attempts on the same cases share one chance of a false promotion."""

from collections.abc import Sequence
from decimal import ROUND_DOWN, Context

from forge_evolution.records import Proof

MOST_ATTEMPTS = 20
LARGEST_BUDGET = 0.05

_WEIGHTS = sum(1 / attempt for attempt in range(1, MOST_ATTEMPTS + 1))


def next_proof(earlier: Sequence[Proof], alpha: float) -> Proof | None:
    """What the next attempt has to show, under a policy with this alpha. None once the cases are used up.

    Attempt k gets a share of 1/k, so the levels add up to the budget at most. That bounds the chance of any false pass
    however the attempts depend on each other, as they do through the baseline's saved replies.
    """
    attempt = len(earlier) + 1
    if attempt > MOST_ATTEMPTS:
        return None
    budget = min(LARGEST_BUDGET, alpha, *(proof.budget for proof in earlier))
    level = Context(prec=2, rounding=ROUND_DOWN).create_decimal(budget / (attempt * _WEIGHTS))
    return Proof(attempt=attempt, alpha=float(level), budget=budget)
