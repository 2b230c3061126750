"""Pure reducers from events to state. The ledger stores their results, and `verify` derives them again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.records import Record
from forge_evolution.guards import with_results
from forge_evolution.lifecycle import TRANSITIONS, advance
from forge_evolution.records import (
    Approval,
    Attempt,
    Attempts,
    Candidate,
    CandidateState,
    CaseUse,
    Degradation,
    Delivery,
    Proofs,
    Proposal,
    Receipt,
    Release,
    TargetState,
    Window,
)

EVERY_TARGET = "all"
TARGET_KINDS = (
    "target.registered",
    "target.published",
    "promotion.denied",
    "candidate.promoted",
    "candidate.rolled_back",
    "rollback.failed",
    "rollback.completed",
)


@dataclass(frozen=True)
class Projection[State: Record]:
    folder: str
    model: type[State]
    key: Callable[[Event], str | None]
    """The state that an event changes, if any. Kinds from a newer minor version change none."""
    reduce: Callable[[State | None, Event], State]
    sharded: bool = True

    def path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}" if self.sharded else f"{self.folder}/{key}"


def _reduce_candidate(state: CandidateState | None, event: Event) -> CandidateState:
    stage = advance(state.stage if state else None, event.kind)
    payload = event.payload
    if state is None:
        return CandidateState(candidate=Candidate.model_validate(payload["candidate"]), stage=stage)
    changes: dict[str, Any] = {"stage": stage, "reason": payload.get("reason")}
    match event.kind:
        case "evaluation.started":
            changes |= {"unfinished_run": payload["run"], "report": None}
        case "evaluation.completed":
            changes |= {"unfinished_run": None, "report": payload["attempt"]["report"]}
        case "promotion.approved":
            changes["approvals"] = (*state.approvals, Approval.model_validate(payload["approval"]))
        case "observation.started":
            changes["window"] = Window.model_validate(payload["window"])
        case "observation.recorded" if state.window:
            changes["window"] = with_results(state.window, payload["results"], payload["batch"])
    return state.model_copy(update=changes)


def _reduce_target(state: TargetState | None, event: Event) -> TargetState:
    payload = event.payload
    if (state is None) != (event.kind == "target.registered"):
        raise ForgeError(Code.CONFLICT, f"The target '{payload['target']}' must be registered exactly once.")
    if state is None:
        first = Release.model_validate(payload["release"])
        delivery = Delivery.model_validate(payload["delivery"])
        return TargetState(name=payload["target"], releases=(first,), judge_ref=first.judge_ref, delivery=delivery)
    if event.kind == "target.published":
        return state.model_copy(update={"delivery": Delivery.model_validate(payload["delivery"])})
    if event.kind == "promotion.denied":
        return state.model_copy(update={"denied": (*state.denied, payload["content_hash"])})
    if payload["from"] != state.active.content_hash:
        raise ForgeError(Code.CONFLICT, f"The active version of '{state.name}' changed before {event.kind}.")
    changes: dict[str, Any]
    match event.kind:
        case "candidate.promoted":
            if state.degraded:
                raise ForgeError(Code.CONFLICT, f"'{state.name}' is degraded.")
            release = Release.model_validate(payload["release"])
            changes = {"releases": (*state.releases, release), "judge_ref": release.judge_ref}
        case "candidate.rolled_back":
            kept, dropped = state.releases[: -payload["steps"]], state.releases[-payload["steps"] :]
            if not kept or kept[-1].content_hash != payload["to"]:
                raise ForgeError(Code.CONFLICT, f"'{state.name}' has no such earlier version.")
            withdrawn = (*state.withdrawn, *(release.content_hash for release in dropped))
            changes = {"releases": kept, "withdrawn": withdrawn, "degraded": None}
        case "rollback.failed":
            changes = {"degraded": Degradation.model_validate(payload["degraded"])}
        case _:
            changes = {"degraded": None}
    return state.model_copy(update=changes)


def _reduce_attempts(state: Attempts | None, event: Event) -> Attempts:
    return Attempts(attempts=(*(state.attempts if state else ()), Attempt.model_validate(event.payload["attempt"])))


def _proofs_key(event: Event) -> str | None:
    return EVERY_TARGET if event.kind == "candidate.created" and event.payload["candidate"].get("proof") else None


def _reduce_proofs(state: Proofs | None, event: Event) -> Proofs:
    frozen = event.payload["candidate"]
    use = CaseUse(target=frozen["target_ref"], judge_ref=frozen["judge_ref"], proof=frozen["proof"])
    return Proofs(made=(*(state.made if state else ()), use))


def _proposal_key(event: Event) -> str | None:
    frozen = event.payload["candidate"] if event.kind == "candidate.created" else {}
    # The Session that works for `forge evolve` has only the train cases, and its Candidate carries a proof.
    return frozen["content_hash"] if frozen.get("producer_session_id") and not frozen.get("proof") else None


def _reduce_proposal(state: Proposal | None, event: Event) -> Proposal:
    return state or Proposal(candidate_id=event.payload["candidate"]["candidate_id"])


def _reduce_receipt(state: Receipt | None, event: Event) -> Receipt:
    if state is not None:
        raise ForgeError(Code.CONFLICT, f"The command '{event.command_id}' was already carried out.")
    return Receipt.model_validate(event.payload["receipt"])


def receipt_key(command_id: str | None) -> str:
    return digest_of(command_id)


def _by_payload(field: str, kinds: Collection[str]) -> Callable[[Event], str | None]:
    return lambda event: event.payload[field] if event.kind in kinds else None


CANDIDATES = Projection(
    "candidates", CandidateState, lambda e: e.candidate_id if e.kind in TRANSITIONS else None, _reduce_candidate
)
TARGETS = Projection("targets", TargetState, _by_payload("target", TARGET_KINDS), _reduce_target, sharded=False)
ATTEMPTS = Projection("attempts", Attempts, _by_payload("content_hash", ["evaluation.completed"]), _reduce_attempts)
RECEIPTS = Projection(
    "commands", Receipt, lambda e: receipt_key(e.command_id) if "receipt" in e.payload else None, _reduce_receipt
)
PROOFS = Projection("proofs", Proofs, _proofs_key, _reduce_proofs, sharded=False)
PROPOSALS = Projection("proposals", Proposal, _proposal_key, _reduce_proposal)
PROJECTIONS: tuple[Projection[Any], ...] = (CANDIDATES, TARGETS, ATTEMPTS, RECEIPTS, PROOFS, PROPOSALS)
