"""Deciding from the page. Each decision names what its confirmation showed, and is refused if that has changed."""

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.session import upkeep
from forge_evolution import promotion, sharing
from forge_evolution import rollback as reverting
from forge_evolution.context import Context
from forge_evolution.page.changes import changes
from forge_evolution.page.views import View
from forge_evolution.promotion import Review, Shown
from forge_evolution.publishing import in_force
from forge_evolution.records import short


def review(context: Context, id: str) -> View:
    found, ledger = promotion.review(context, id), context.ledger()
    recorded = ledger.revisions.get(ledger.target(found.state.candidate.target_ref).judge_ref)
    return {
        "report": found.state.report,
        "terms": _terms(context, found),
        "reason": found.report.reason,
        "actor": context.actor,
        "is_signed": any(policy.approvers for policy in found.requirement.policies),
        "needed": max(policy.approvals for policy in found.requirement.policies),
        "shortfall": found.requirement.shortfall(found.state, context.clock()),
        "judge_diff": changes(recorded, found.judge.files),
        "publish": _publish(context, found),
    }


def approve(context: Context, id: str, report: str, terms: str, command_id: str) -> View:
    shown = _as_seen(context, report, terms)
    return promotion.approve(context, id, source="page", shown=shown, command_id=command_id).summary()


def promote(context: Context, id: str, report: str, terms: str, approve: bool, command_id: str) -> View:
    shown = _as_seen(context, report, terms)
    return promotion.promote(context, id, approve=approve, source="page", shown=shown, command_id=command_id).to_json()


def deny(context: Context, id: str, reason: str, command_id: str) -> View:
    return promotion.deny(context, id, reason=reason, command_id=command_id).summary()


def rollback_preview(context: Context, target: str) -> View:
    sharing.refresh(context)
    ledger = context.ledger()
    state = ledger.target(target)
    steps = reverting.steps_due(state, None)
    active, destination = state.active.content_hash, state.releases[-1 - steps].content_hash
    try:
        diff = changes(ledger.revisions.get(active), ledger.revisions.get(destination))
    except ForgeError:
        diff = None  # Damage to the version that is being left must not stand in the way of leaving it.
    return {
        "from": active,
        "to": destination,
        "diff": diff,
        "sessions": upkeep.using(context.workspace, target, {active} - {destination}),
        "publish": in_force(context.workspace, state).publish,
    }


def rollback(context: Context, target: str, active: str, to: str, reason: str, command_id: str) -> View:
    # Finishing a rollback leaves the active version as it is, so `active` cannot show that someone else has done it.
    if to == active and not context.ledger().target(target).degraded:
        raise ForgeError(Code.CONFLICT, f"The rollback of '{target}' has been finished meanwhile.")
    return reverting.rollback(context, target, reason, to=to, active=active, command_id=command_id).to_json()


def _publish(context: Context, found: Review) -> str | None:
    return context.workspace.config().target(found.state.candidate.target_ref).publish


def _terms(context: Context, found: Review) -> str:
    """What a confirmation says that the report does not pin."""
    return digest_of([found.judge_diff, _publish(context, found)])


def _as_seen(context: Context, report: str, terms: str) -> Shown:
    def check(found: Review) -> None:
        if found.state.report != report:
            message = f"Candidate {short(found.state.id)} has been evaluated again since you looked."
            raise ForgeError(Code.CONFLICT, message, hint="Read the new report, then decide.")
        if _terms(context, found) != terms:
            message = "Where it is published, or the active version's judge, has changed since you looked."
            raise ForgeError(Code.CONFLICT, message, hint="Cancel, and begin again to see what would change now.")

    return check
