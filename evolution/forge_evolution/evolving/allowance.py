"""Which of the ledger's attempts were made on a suite's cases, and so what the next one has to show."""

import math
from functools import cache

from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import counted
from forge.store.content import WorkspaceRevisionStore
from forge_evolution.evolving.likeness import marks, pooled
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger, SnapshotStore
from forge_evolution.projections import EVERY_TARGET, PROOFS
from forge_evolution.records import Proof, Proofs
from forge_evolution.statistics.spending import MOST_ATTEMPTS, next_proof

# Room for the few must-pass cases that a team keeps when it replaces the rest.
MOST_SHARED = 0.1


def require_attempt(ledger: Ledger, judge: Judge) -> Proof:
    if (proof := proof_due(ledger.snapshots, ledger.revisions, judge)) is None:
        raise ForgeError(
            Code.CONFLICT,
            f"The cases in {judge.cases_file} are used up: {MOST_ATTEMPTS} attempts were judged on them, "
            "and with more, one would sooner or later pass by luck.",
            hint="Replace them with new cases, and move the old ones to the train file. "
            "Until then they still judge Candidates that you make yourself.",
            details={"attempts_left": 0},
        )
    # Even if every case is fixed, the chance of that by luck is a half for each.
    least, cases = max(math.ceil(-math.log2(proof.alpha)), judge.policy.min_cases), len(judge.table.cases)
    if cases < least:
        message = f"{judge.cases_file} has {counted(cases, 'case')}, and no gain can be shown on fewer than {least}."
        raise ForgeError(Code.VALIDATION, message, hint="Add cases. A gain of 10 points takes a few hundred.")
    return proof


def proof_due(snapshots: SnapshotStore, revisions: WorkspaceRevisionStore, judge: Judge) -> Proof | None:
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
