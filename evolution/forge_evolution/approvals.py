"""What a promotion needs, and which approvals count towards it. Pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from forge.protocol.canonical import digest_of
from forge.protocol.events import timestamp
from forge.protocol.files import changed_paths
from forge_evolution.judge import Judge
from forge_evolution.records import Approval, CandidateState, TargetState
from forge_evolution.report import Report


@dataclass(frozen=True)
class Requirement:
    approvals: int
    hours: float
    why_not_automatic: str | None
    """None if the promotion needs nobody."""


def requirement(
    state: CandidateState, target: TargetState, report: Report, judge: Judge, recorded: Judge
) -> Requirement:
    """`recorded` is the judge of the active version. The stricter policy holds, so an edit grants nothing."""
    policies = (judge.policy, recorded.policy)
    obstacles = {
        "the policy does not allow it": not all(policy.auto_promote for policy in policies),
        f"the change is risk level {state.candidate.risk_level}": state.candidate.risk_level != "L0",
        "the judge has changed since the active version was released": not _only_adds_cases(recorded, judge),
        "this content was rolled back before": state.candidate.content_hash in target.withdrawn,
        "the active version could not run": report.baseline_broken,
        "the evaluation cannot be reproduced": bool(report.non_reproducible)
        and not all(policy.auto_promote_non_reproducible for policy in policies),
    }
    return Requirement(
        approvals=max(policy.approvals for policy in policies),
        hours=min(policy.approval_hours for policy in policies),
        why_not_automatic=next((reason for reason, applies in obstacles.items() if applies), None),
    )


def grant(state: CandidateState, subject: str, source: str, now: datetime, hours: float) -> Approval:
    return Approval(
        subject=subject,
        capability="promotion.promote",
        scope=state.candidate.target_ref,
        binding=_binding(state),
        argument_digest=digest_of(_binding(state)),
        source=source,
        expires_at=timestamp(now + timedelta(hours=min(hours, 24 * 3650))),
    )


def approvers(state: CandidateState, now: datetime) -> set[str]:
    return {
        approval.subject
        for approval in state.approvals
        if approval.binding == _binding(state) and timestamp(now) < approval.expires_at
    }


def _binding(state: CandidateState) -> dict[str, str]:
    candidate = state.candidate
    return {
        "candidate_id": candidate.candidate_id,
        "content_hash": candidate.content_hash,
        "report": state.report or "",
        "policy": candidate.promotion_policy_ref.hash,
        "baseline": candidate.baseline_ref,
    }


def _only_adds_cases(old: Judge, new: Judge) -> bool:
    if changed_paths(old.files, new.files) not in ([], [old.cases_file]):
        return False
    before, after = (
        {digest_of([case.values, case.must_pass, case.assertions]) for case in judge.table.cases}
        for judge in (old, new)
    )
    return before <= after
