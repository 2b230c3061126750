"""Approving, denying and promoting a Candidate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import timestamp
from forge.protocol.files import changed_paths
from forge.workspace.sources import working_files
from forge_evolution import approvals, publishing, sharing, switching
from forge_evolution.audit import verify_evidence
from forge_evolution.candidates import create_command, out_of_turn, require_current_baseline, require_text
from forge_evolution.context import Capability, Context
from forge_evolution.diffs import unified
from forge_evolution.guards import default_floor
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.lifecycle import PROMOTABLE, Stage
from forge_evolution.projections import PROPOSALS
from forge_evolution.records import CandidateState, Release, Window, short
from forge_evolution.report import Report, read_report
from forge_evolution.signatures import signing_key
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
    sharing.refresh(context)
    ledger = context.ledger()
    return _review(context, ledger, ledger.named_or_latest(candidate, PROMOTABLE, "promote"), "promoted")


def approve(
    context: Context,
    candidate: str,
    *,
    key: str | None = None,
    source: str = "api",
    shown: Shown = None,
    command_id: str | None = None,
) -> CandidateState:
    """`key` is the SSH key to sign with, where the policy names its approvers."""

    def act(transaction: Transaction) -> CandidateState:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        checked = _review(context, transaction, transaction.candidate(candidate), "approved")
        if shown:
            shown(checked)
        _request(transaction, checked.state)
        _approve(context, transaction, checked, source, key)
        transaction.commit({"candidate_id": checked.state.id})
        return transaction.candidate(checked.state.id)

    return sharing.decide(context, context.command(Capability.APPROVE, command_id, candidate), act)


def deny(
    context: Context,
    candidate: str | None = None,
    *,
    reason: str = "No reason was given.",
    command_id: str | None = None,
) -> CandidateState:
    reason = require_text(reason, "reason")
    command = context.command(Capability.APPROVE, command_id, "deny", candidate, reason)

    def act(transaction: Transaction) -> CandidateState:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        state = transaction.named_or_latest(candidate, PROMOTABLE, "deny")
        if state.stage not in PROMOTABLE:
            raise out_of_turn(state, "denied")
        _request(transaction, state)
        denial = f"{context.actor} denied it: {reason}"
        transaction.emit("candidate.rejected", state.candidate.target_ref, state.id, reason=denial)
        content = state.candidate.content_hash
        transaction.emit("promotion.denied", state.candidate.target_ref, state.id, content_hash=content)
        transaction.commit({"candidate_id": state.id})
        return transaction.candidate(state.id)

    return sharing.decide(context, command, act)


def promote(
    context: Context,
    candidate: str,
    *,
    approve: bool = False,
    key: str | None = None,
    source: str = "api",
    shown: Shown = None,
    command_id: str | None = None,
) -> Switch:
    """Makes a qualified Candidate the active version. `approve` records the caller's own approval first."""
    if approve:
        context.require(Capability.APPROVE)

    def act(transaction: Transaction) -> Switch:
        if earlier := transaction.earlier_result():
            switch = Switch.model_validate(earlier)
            delivery = publishing.in_force(context.workspace, transaction.target(switch.target))
            return switching.publish(transaction, switch, delivery)
        checked = _review(context, transaction, transaction.candidate(candidate), "promoted")
        if shown:
            shown(checked)
        _request(transaction, checked.state)
        if approve:
            _approve(context, transaction, checked, source, key)
        shortfall = checked.requirement.shortfall(transaction.candidate(checked.state.id), transaction.now)
        if shortfall and checked.requirement.why_not_automatic:
            raise _wait_for_approval(transaction, checked, shortfall)
        return _switch(context, transaction, checked, automatic=shortfall is not None)

    switch = sharing.decide(context, context.command(Capability.PROMOTE, command_id, candidate, approve), act)
    if switch.unpublished:
        raise ForgeError(
            Code.STORAGE_ERROR,
            f"Version {short(switch.content_hash)} is active, but it is not published. {switch.unpublished}",
            hint=f"Remove the cause, then run: forge publish {switch.target}",
        )
    return switch


def _switch(context: Context, transaction: Transaction, checked: Review, *, automatic: bool) -> Switch:
    state = transaction.candidate(checked.state.id)
    proposal, name = state.candidate, state.candidate.target_ref
    files, previous = transaction.revisions.get(proposal.content_hash), transaction.target(name).active
    delivery = publishing.prepare(transaction, context.workspace, name, files)
    release = Release(
        content_hash=proposal.content_hash,
        judge_ref=proposal.judge_ref,
        candidate_id=state.id,
        prompt=checked.judge.released_prompt(files),
        released_at=timestamp(transaction.now),
    )
    transaction.emit(
        "candidate.promoted",
        name,
        state.id,
        release=release.to_json(),
        automatic=automatic,
        judge_changes=checked.judge_changes,
        report=state.report,
        approvers=sorted(checked.requirement.approvers(state, transaction.now)),
        **{"from": previous.content_hash},
    )
    if previous.candidate_id:
        transaction.emit("candidate.superseded", name, previous.candidate_id, by=state.id)
    transaction.emit("observation.started", name, state.id, window=_window(checked, release).to_json())
    switch = Switch(
        target=name,
        candidate_id=state.id,
        content_hash=proposal.content_hash,
        previous=previous.content_hash,
        automatic=automatic,
    )
    return switching.commit(transaction, context.workspace.root, switch, delivery, is_rollback=False)


def _window(checked: Review, release: Release) -> Window:
    rules, report = checked.judge.policy.observation, checked.report
    scores = report.metrics[report.metric]
    usual = {report.metric: {"min": default_floor(scores.baseline, scores.candidate, scores.cases)}}
    fields = rules.model_dump(exclude_none=True)
    return Window.model_validate({**fields, "guards": fields["guards"] or usual, "started_at": release.released_at})


def _review(context: Context, ledger: Ledger, state: CandidateState, done: str) -> Review:
    candidate = state.candidate
    name = candidate.target_ref
    verify_evidence(ledger, name, candidate.content_hash, state.id)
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
    if report.proof != candidate.proof:
        raise ForgeError(
            Code.CONFLICT,
            f"Candidate {short(state.id)} has to show a gain, and the Forge that evaluated it did not ask for one.",
            hint=f"Evaluate it again: forge eval run {short(state.id)}",
        )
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
    if target.judge_ref != judge.hash:
        recorded = Judge.thaw(name, ledger.revisions.get(target.judge_ref))
    proposal = ledger.snapshots.get(PROPOSALS, candidate.content_hash)
    needed = approvals.requirement(state, target, proposal, report, judge, recorded)
    return Review(
        state,
        judge,
        report,
        needed,
        changed_paths(recorded.files, judge.files),
        unified(recorded.files, judge.files),
        needed.shortfall(state, context.clock()) is not None,
    )


def _request(transaction: Transaction, state: CandidateState) -> None:
    if state.stage is Stage.QUALIFIED:
        transaction.emit("promotion.requested", state.candidate.target_ref, state.id, report=state.report)


def _approve(context: Context, transaction: Transaction, checked: Review, source: str, key: str | None) -> None:
    state, signing = checked.state, partial(signing_key, context.workspace.root, key)
    approval = approvals.grant(state, checked.requirement, context.actor, source, transaction.now, signing)
    transaction.emit("promotion.approved", state.candidate.target_ref, state.id, approval=approval.to_json())


def _wait_for_approval(transaction: Transaction, checked: Review, shortfall: str) -> ForgeError:
    """Keeps the request and any new approval on record, and leaves the command unfinished so that it can be retried."""
    state, needed = transaction.candidate(checked.state.id), checked.requirement
    if state.approvals and all(approval.expires_at <= timestamp(transaction.now) for approval in state.approvals):
        transaction.emit("candidate.rejected", state.candidate.target_ref, state.id, reason="Its approval expired.")
        transaction.commit()
        return out_of_turn(transaction.candidate(state.id), "promoted")
    transaction.commit()
    given = len(needed.approvers(state, transaction.now))
    return ForgeError(
        Code.PERMISSION_DENIED,
        f"Candidate {short(state.id)} has {shortfall}. Promotion is not automatic, because {needed.why_not_automatic}.",
        hint=f"{'Someone else has to' if given else 'To'} approve it: forge promote {short(state.id)} --approve",
        details={
            "approvals": given,
            "required": max(policy.approvals for policy in needed.policies),
            "judge_changes": checked.judge_changes,
        },
    )
