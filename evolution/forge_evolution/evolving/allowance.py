"""Which of the ledger's attempts were made on a suite's cases, and so what the next one has to show."""

from functools import cache

from forge.store.content import RevisionStore
from forge_evolution.evolving.likeness import marks, pooled
from forge_evolution.judge import Judge
from forge_evolution.ledger import SnapshotStore
from forge_evolution.projections import EVERY_TARGET, PROOFS
from forge_evolution.records import Proof, Proofs
from forge_evolution.statistics.spending import next_proof

# Room for the few must-pass cases that a team keeps when it replaces the rest.
MOST_SHARED = 0.1


def proof_due(snapshots: SnapshotStore, revisions: RevisionStore, judge: Judge) -> Proof | None:
    """None once the cases are used up. Every target's attempts count, so a new name is no new start."""
    cases = marks(judge)

    @cache
    def shares_cases(target: str, judge_ref: str) -> bool:
        if judge_ref == judge.hash:
            return True
        seen = pooled(marks(Judge.thaw(target, revisions.get(judge_ref))))
        return sum(not case.isdisjoint(seen) for case in cases) > MOST_SHARED * len(cases)

    made = (snapshots.get(PROOFS, EVERY_TARGET) or Proofs()).made
    return next_proof([use.proof for use in made if shares_cases(use.target, use.judge_ref)], judge.policy.alpha)
