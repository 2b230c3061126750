"""What the ledger knows of Candidates and targets."""

from typing import Any, Literal

from pydantic import Field

from forge.protocol.records import Record
from forge_evolution.lifecycle import Stage

RiskLevel = Literal["L0", "L1", "L2"]


def short(identifier: str) -> str:
    return identifier[:8]


class Pin(Record):
    name: str
    version: str
    hash: str


class Proof(Record):
    """Besides meeting its policy, a Candidate that a search found has to show a gain at this level."""

    attempt: int
    """On these cases, from 1."""
    alpha: float
    budget: float
    """What all the attempts on these cases share."""


class CaseUse(Record):
    target: str
    judge_ref: str
    proof: Proof


class Proofs(Record):
    """Every attempt of `forge evolve`, oldest first."""

    made: tuple[CaseUse, ...] = ()


class Candidate(Record):
    """Never changes once it is recorded. Each `_ref` of content is the hash of a revision in the ledger."""

    candidate_id: str
    target_ref: str
    target_kind: str
    baseline_ref: str
    artifact_ref: str
    content_hash: str
    judge_ref: str
    evaluation_suite_ref: Pin
    promotion_policy_ref: Pin
    risk_level: RiskLevel
    declared_goal: str
    changed_paths: tuple[str, ...]
    source_commit: str | None = None
    source_revision: str | None = None
    producer_session_id: str | None = None
    producer_turn_id: str | None = None
    proposer: str | None = None
    proof: Proof | None = None
    created_by: str
    authors: tuple[str, ...] = ()
    """Of the commits that it was taken from."""
    created_at: str


class Approval(Record):
    subject: str
    capability: str
    scope: str
    binding: dict[str, str]
    """The Candidate, report, policy and baseline that were approved. It holds for no others."""
    argument_digest: str
    session_id: str | None = None
    turn_id: str | None = None
    source: str
    expires_at: str
    key: str | None = None
    signature: str | None = None


Histogram = dict[str, int]
"""How many results had each score, in thousandths."""


class Window(Record):
    """What a promoted Candidate must show in production, and what it has shown."""

    started_at: str
    hours: float
    results: int
    alpha: float
    guards: dict[str, dict[Literal["min", "max"], float]]
    seen: dict[str, Histogram] = Field(default_factory=dict)
    batches: tuple[str, ...] = ()
    """Artifacts that name the files already counted."""


class CandidateState(Record):
    candidate: Candidate
    stage: Stage
    reason: str | None = None
    report: str | None = None
    unfinished_run: str | None = None
    """An evaluation without a verdict, whose replies the next one resumes from."""
    approvals: tuple[Approval, ...] = ()
    window: Window | None = None

    @property
    def id(self) -> str:
        return self.candidate.candidate_id

    def summary(self) -> dict[str, Any]:
        return {
            **self.candidate.to_json(),
            "state": self.stage.state,
            "reason": self.reason,
            "report": self.report,
            "approvals": [approval.to_json() for approval in self.approvals],
        }


class Release(Record):
    content_hash: str
    judge_ref: str
    candidate_id: str | None = None
    prompt: str | None = None
    """The file that `forge.active` renders."""
    released_at: str


class Degradation(Record):
    reason: str
    withdrawn: str | None = None
    """Set when the active version did switch, and only the work after the switch is left."""


class Delivery(Record):
    publish: str | None = None
    observations: str | None = None


class TargetState(Record):
    name: str
    releases: tuple[Release, ...]
    """Oldest first. The last is active, and the others are where a rollback can go."""
    judge_ref: str
    """The judge of the latest promotion. A rollback leaves it, or rolling back would revive a looser policy."""
    delivery: Delivery = Field(default_factory=Delivery)
    withdrawn: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    degraded: Degradation | None = None

    @property
    def active(self) -> Release:
        return self.releases[-1]


class Attempt(Record):
    candidate_id: str
    report: str
    question: str
    """A hash of the baseline and of all in the judge that can change a verdict."""
    verdict: str
    counts: bool
    """False if the two sides did not run in the same environment."""
    at: str


class Attempts(Record):
    """Every finished evaluation of one content, whichever Candidate carried it."""

    attempts: tuple[Attempt, ...] = ()

    def standing_failure(self, question: str) -> Attempt | None:
        failures = (a for a in self.attempts if a.counts and a.question == question and a.verdict != "qualified")
        return next(failures, None)


class Proposal(Record):
    """The first Candidate in which an agent that could read the gate cases proposed this content."""

    candidate_id: str


class Receipt(Record):
    request: str
    result: dict[str, Any]
