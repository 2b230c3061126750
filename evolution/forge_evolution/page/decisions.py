"""Deciding from the page. Each decision names what its confirmation showed, and is refused if that has changed."""

from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.session import upkeep
from forge_evolution import promotion, sharing
from forge_evolution import rollback as reverting
from forge_evolution.context import Context
from forge_evolution.diffs import unified
from forge_evolution.page.views import MOST_DIFF, View
from forge_evolution.promotion import Review, Shown
from forge_evolution.publishing import in_force
from forge_evolution.records import short


def review(context: Context, id: str) -> View:
    found = promotion.review(context, id)
    frozen = found.state.candidate
    return {
        "report": found.state.report,
        "reason": found.report.reason,
        "actor": context.actor,
        "shortfall": found.requirement.shortfall(found.state, context.clock()),
        "judge_changes": found.judge_changes,
        "judge_diff": found.judge_diff[:MOST_DIFF],
        "publish": context.workspace.config().target(frozen.target_ref).publish,
    }


def approve(context: Context, id: str, report: str, command_id: str) -> View:
    return promotion.approve(context, id, source="page", shown=_as_seen(report), command_id=command_id).summary()


def promote(context: Context, id: str, report: str, approve: bool, command_id: str) -> View:
    options: dict[str, Any] = {"source": "page", "shown": _as_seen(report), "command_id": command_id}
    return promotion.promote(context, id, approve=approve, **options).to_json()


def deny(context: Context, id: str, reason: str, command_id: str) -> View:
    return promotion.deny(context, id, reason=reason, command_id=command_id).summary()


def rollback_preview(context: Context, target: str) -> View:
    sharing.refresh(context)
    ledger = context.ledger()
    state = ledger.target(target)
    steps = reverting.steps_due(state, None)
    active, destination = state.active.content_hash, state.releases[-1 - steps].content_hash
    try:
        diff = unified(ledger.revisions.get(active), ledger.revisions.get(destination))
    except ForgeError:
        diff = ""  # Damage to the version that is being left must not stand in the way of leaving it.
    return {
        "from": active,
        "to": destination,
        "diff": diff[:MOST_DIFF],
        "sessions": upkeep.using(context.workspace, target, {active} - {destination}),
        "publish": in_force(context.workspace, state).publish,
    }


def rollback(context: Context, target: str, active: str, reason: str, command_id: str) -> View:
    return reverting.rollback(context, target, reason, active=active, command_id=command_id).to_json()


def _as_seen(report: str) -> Shown:
    def check(found: Review) -> None:
        if found.state.report != report:
            message = f"Candidate {short(found.state.id)} has been evaluated again since you looked."
            raise ForgeError(Code.CONFLICT, message, hint="Read the new report, then decide.")

    return check
