"""A Candidate's life, as one table. A stage changes only when an event of the given kind is recorded."""

from enum import StrEnum

from forge.protocol.errors import Code, ForgeError


class Stage(StrEnum):
    DRAFT = "draft"
    PREPARED = "prepared"
    EVALUATING = "evaluating"
    QUALIFIED = "qualified"
    REJECTED = "rejected"
    AWAITING_APPROVAL = "awaiting_approval"
    DENIED = "denied"
    PROMOTED = "promoted"
    OBSERVING = "observing"
    ACCEPTED = "accepted"
    ROLLED_BACK = "rolled_back"
    SUPERSEDED = "superseded"
    RETIRED = "retired"
    ARCHIVED = "archived"

    @property
    def state(self) -> str:
        """What people see. Some states are several stages, because how they were reached decides what may follow."""
        return _SHOWN_AS.get(self, self).value


_SHOWN_AS = {Stage.DENIED: Stage.REJECTED, Stage.SUPERSEDED: Stage.ARCHIVED, Stage.RETIRED: Stage.ARCHIVED}

TRANSITIONS: dict[str, dict[Stage | None, Stage]] = {
    "candidate.created": {None: Stage.DRAFT},
    "candidate.prepared": {Stage.DRAFT: Stage.PREPARED},
    "evaluation.started": {
        Stage.PREPARED: Stage.EVALUATING,
        Stage.QUALIFIED: Stage.EVALUATING,
        Stage.REJECTED: Stage.EVALUATING,
    },
    "evaluation.failed": {Stage.EVALUATING: Stage.PREPARED},
    "evaluation.completed": {Stage.EVALUATING: Stage.EVALUATING},
    "candidate.qualified": {Stage.EVALUATING: Stage.QUALIFIED},
    "candidate.rejected": {Stage.EVALUATING: Stage.REJECTED, Stage.AWAITING_APPROVAL: Stage.DENIED},
    "promotion.requested": {Stage.QUALIFIED: Stage.AWAITING_APPROVAL},
    "promotion.approved": {Stage.AWAITING_APPROVAL: Stage.AWAITING_APPROVAL},
    "candidate.promoted": {Stage.AWAITING_APPROVAL: Stage.PROMOTED},
    "observation.started": {Stage.PROMOTED: Stage.OBSERVING},
    "observation.recorded": {Stage.OBSERVING: Stage.OBSERVING},
    "candidate.accepted": {Stage.OBSERVING: Stage.ACCEPTED},
    "candidate.rolled_back": {
        Stage.PROMOTED: Stage.ROLLED_BACK,
        Stage.OBSERVING: Stage.ROLLED_BACK,
        Stage.ACCEPTED: Stage.ROLLED_BACK,
    },
    "candidate.superseded": {
        Stage.PROMOTED: Stage.SUPERSEDED,
        Stage.OBSERVING: Stage.SUPERSEDED,
        Stage.ACCEPTED: Stage.RETIRED,
    },
    "candidate.restored": {Stage.SUPERSEDED: Stage.OBSERVING, Stage.RETIRED: Stage.ACCEPTED},
    "candidate.archived": {
        Stage.DRAFT: Stage.ARCHIVED,
        Stage.PREPARED: Stage.ARCHIVED,
        Stage.QUALIFIED: Stage.ARCHIVED,
        Stage.REJECTED: Stage.ARCHIVED,
        Stage.AWAITING_APPROVAL: Stage.ARCHIVED,
        Stage.DENIED: Stage.ARCHIVED,
        Stage.ROLLED_BACK: Stage.ARCHIVED,
    },
}

OPEN = frozenset({Stage.PREPARED, Stage.EVALUATING, Stage.QUALIFIED, Stage.AWAITING_APPROVAL})
PROMOTABLE = frozenset({Stage.QUALIFIED, Stage.AWAITING_APPROVAL})


def advance(stage: Stage | None, kind: str) -> Stage:
    if stage not in TRANSITIONS[kind]:
        raise ForgeError(Code.CONFLICT, f"A Candidate that is {stage or 'unknown'} cannot take the step {kind}.")
    return TRANSITIONS[kind][stage]
