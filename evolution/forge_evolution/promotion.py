"""Approving, denying and promoting a Candidate."""

from collections.abc import Callable
from dataclasses import dataclass

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import timestamp
from forge.protocol.files import changed_paths
from forge.workspace.sources import working_files
from forge_evolution import approvals, switching
from forge_evolution.audit import verify_evidence
from forge_evolution.candidates import create_command, out_of_turn, require_current_baseline, require_text
from forge_evolution.context import Capability, Context
from forge_evolution.diffs import unified
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.lifecycle import PROMOTABLE, Stage
from forge_evolution.records import CandidateState, Release, short
from forge_evolution.report import Report, read_report
from forge_evolution.switching import Switch


@dataclass(frozen=True)
class Review:
    """A Candidate that has passed every check but approval, and what a person should see before approving it."""

    state: CandidateState
    judge: Judge
    report: Report
    requirement: approvals.Requirement
    judge_changes: list[str]
    judge_diff: str
    lacks_approval: bool


Shown = Callable[[Review], None] | None
"""Called once the checks have passed, before anything is recorded."""


def review(context: Context, candidate: str | None = None) -> Review:
    ledger = context.ledger()
    return _review(context, ledger, ledger.named_or_latest(candidate, PROMOTABLE, "promote"), "promoted")


def approve(
    context: Context, candidate: str, *, source: str = "api", shown: Shown = None, command_id: str | None = None
) -> CandidateState:
    with context.transaction(context.command(Capability.APPROVE, command_id, candidate)) as transaction:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        checked = _review(context, transaction, transaction.candidate(candidate), "approved")
        if shown:
            shown(checked)
        _request(transaction, checked.state)
        _approve(transaction, checked, source)
        transaction.commit({"candidate_id": checked.state.id})
        return transaction.candidate(checked.state.id)


def deny(
    context: Context,
    candidate: str | None = None,
    *,
    reason: str = "No reason was given.",
    command_id: str | None = None,
) -> CandidateState:
    reason = require_text(reason, "reason")
    with context.transaction(context.command(Capability.APPROVE, command_id, "deny", candidate, reason)) as transaction:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        state = transaction.named_or_latest(candidate, PROMOTABLE, "deny")
        if state.stage not in PROMOTABLE:
            raise out_of_turn(state, "denied")
        _request(transaction, state)
        reason = f"{context.actor} denied it: {reason}"
        transaction.emit("candidate.rejected", state.candidate.target_ref, state.id, reason=reason)
        transaction.commit({"candidate_id": state.id})
        return transaction.candidate(state.id)


def promote(
    context: Context,
    candidate: str,
    *,
    approve: bool = False,
    source: str = "api",
    shown: Shown = None,
    command_id: str | None = None,
) -> Switch:
    """Makes a qualified Candidate the active version. `approve` records the caller's own approval first."""
    if approve:
        context.require(Capability.APPROVE)
    with context.transaction(context.command(Capability.PROMOTE, command_id, candidate, approve)) as transaction:
        if earlier := transaction.earlier_result():
            return Switch.model_validate(earlier)
        checked = _review(context, transaction, transaction.candidate(candidate), "promoted")
        if shown:
            shown(checked)
        proposal = checked.state.candidate
        name, identifier = proposal.target_ref, proposal.candidate_id
        _request(transaction, checked.state)
        if approve:
            _approve(transaction, checked, source)
        approvers = approvals.approvers(transaction.candidate(identifier), transaction.now)
        automatic = len(approvers) < checked.requirement.approvals
        if automatic and checked.requirement.why_not_automatic:
            raise _wait_for_approval(transaction, checked, len(approvers))

        previous = transaction.target(name).active
        release = Release(
            content_hash=proposal.content_hash,
            judge_ref=proposal.judge_ref,
            candidate_id=identifier,
            prompt=checked.judge.prompt_file(transaction.revisions.get(proposal.content_hash)),
            released_at=timestamp(transaction.now),
        )
        evidence = {"report": checked.state.report, "approvers": sorted(approvers), "from": previous.content_hash}
        transaction.emit(
            "candidate.promoted",
            name,
            identifier,
            release=release.to_json(),
            automatic=automatic,
            judge_changes=checked.judge_changes,
            **evidence,
        )
        if previous.candidate_id:
            transaction.emit("candidate.superseded", name, previous.candidate_id, by=identifier)
        transaction.emit("observation.started", name, identifier)
        switch = Switch(
            target=name,
            candidate_id=identifier,
            content_hash=proposal.content_hash,
            previous=previous.content_hash,
            automatic=automatic,
        )
        return switching.commit(transaction, context.workspace.root, switch, is_rollback=False)


def _review(context: Context, ledger: Ledger, state: CandidateState, done: str) -> Review:
    candidate = state.candidate
    name = candidate.target_ref
    verify_evidence(ledger, state)
    if state.stage not in PROMOTABLE:
        raise out_of_turn(state, done)
    target = ledger.target(name)
    if target.degraded:
        raise ForgeError(
            Code.CONFLICT,
            f"'{name}' is degraded, because a rollback failed: {target.degraded.reason}",
            hint=f'Finish it first: forge rollback {name} --reason "..."',
        )
    require_current_baseline(ledger, candidate)
    report = read_report(ledger, state)
    if failure := ledger.attempts(candidate.content_hash).standing_failure(report.question):
        raise ForgeError(
            Code.CONFLICT,
            f"The same content was {failure.verdict} as Candidate {short(failure.candidate_id)}, and that stands.",
            hint=f"See why: forge eval show {short(failure.candidate_id)}",
        )
    judge = Judge(name, context.workspace.config(), working_files(context.workspace))
    if judge.hash != candidate.judge_ref:
        edited = changed_paths(ledger.revisions.get(candidate.judge_ref), judge.files)
        raise ForgeError(
            Code.CONFLICT,
            f"The judge of '{name}' has changed since Candidate {short(state.id)} was made ({', '.join(edited)}).",
            hint=f"Undo that edit, or be judged afresh: {create_command(name)}",
        )
    recorded = judge
    if target.active.judge_ref != judge.hash:
        recorded = Judge.thaw(name, ledger.revisions.get(target.active.judge_ref))
    needed = approvals.requirement(state, target, report, judge, recorded)
    return Review(
        state,
        judge,
        report,
        needed,
        changed_paths(recorded.files, judge.files),
        unified(recorded.files, judge.files),
        len(approvals.approvers(state, context.clock())) < needed.approvals,
    )


def _request(transaction: Transaction, state: CandidateState) -> None:
    if state.stage is Stage.QUALIFIED:
        transaction.emit("promotion.requested", state.candidate.target_ref, state.id, report=state.report)


def _approve(transaction: Transaction, checked: Review, source: str) -> None:
    state = checked.state
    approval = approvals.grant(state, transaction.command.actor, source, transaction.now, checked.requirement.hours)
    transaction.emit("promotion.approved", state.candidate.target_ref, state.id, approval=approval.to_json())


def _wait_for_approval(transaction: Transaction, checked: Review, given: int) -> ForgeError:
    """Keeps the request and any new approval on record, and leaves the command unfinished so that it can be retried."""
    state, needed = checked.state, checked.requirement
    name = state.candidate.target_ref
    if state.approvals and not given:
        transaction.emit("candidate.rejected", name, state.id, reason="Its approval expired.")
        transaction.commit()
        return out_of_turn(transaction.candidate(state.id), "promoted")
    transaction.commit()
    return ForgeError(
        Code.PERMISSION_DENIED,
        f"Candidate {short(state.id)} has {given} of the {needed.approvals} approval(s) that it needs. "
        f"Promotion is not automatic, because {needed.why_not_automatic}.",
        hint=f"{'Someone else has to' if given else 'To'} approve it: forge promote {short(state.id)} --approve",
        details={"approvals": given, "required": needed.approvals, "judge_changes": checked.judge_changes},
    )
