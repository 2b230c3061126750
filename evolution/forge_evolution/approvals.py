"""What a promotion needs, and which approvals count towards it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from forge.protocol.canonical import canonical, digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import timestamp
from forge.protocol.files import changed_paths
from forge.protocol.text import counted
from forge_evolution import signatures
from forge_evolution.judge import Judge
from forge_evolution.policy import Policy
from forge_evolution.records import Approval, CandidateState, Proposal, TargetState, short
from forge_evolution.report import Report


@dataclass(frozen=True)
class Requirement:
    policies: tuple[Policy, Policy]
    """The recorded one and the Candidate's own. Both have to be met, so editing a policy grants nothing."""
    why_not_automatic: str | None
    """None if the promotion needs nobody."""

    def approvers(self, state: CandidateState, now: datetime) -> set[str]:
        return {name for policy in self.policies for name in approvers(state, policy, now)}

    def shortfall(self, state: CandidateState, now: datetime) -> str | None:
        """What is still missing, or None if the approvals suffice."""
        for policy in self.policies:
            people = approvers(state, policy, now)
            if len(people) < policy.approvals:
                signed = f", signed by {' or '.join(policy.approvers)}" if policy.approvers else ""
                return f"{len(people)} of the {counted(policy.approvals, 'approval')} that it needs{signed}"
            for role, needed in policy.required_roles.items():
                if (given := sum(role in policy.approvers[name].roles for name in people)) < needed:
                    return f"{given} of the {counted(needed, 'approval')} that it needs from the role '{role}'"
        return None


def requirement(
    state: CandidateState, target: TargetState, proposal: Proposal | None, report: Report, judge: Judge, recorded: Judge
) -> Requirement:
    policies = (recorded.policy, judge.policy)
    obstacles = {
        "the policy does not allow it": not all(policy.auto_promote for policy in policies),
        f"the change is risk level {state.candidate.risk_level}": state.candidate.risk_level != "L0",
        "the judge has changed since the last release": not _only_adds_cases(recorded, judge),
        # By content, so that freezing the same files again grants nothing. A search finds its own without the cases.
        "an agent that could read the gate cases wrote it": bool(proposal and not state.candidate.proof),
        "this content was rolled back before": state.candidate.content_hash in target.withdrawn,
        "this content was denied before": state.candidate.content_hash in target.denied,
        "the active version could not run": report.baseline_broken,
        "the evaluation cannot be reproduced": bool(report.non_reproducible)
        and not all(policy.auto_promote_non_reproducible for policy in policies),
    }
    return Requirement(policies, next((reason for reason, applies in obstacles.items() if applies), None))


def grant(
    state: CandidateState, needed: Requirement, actor: str, source: str, now: datetime, key: Callable[[], str]
) -> Approval:
    approval = Approval(
        subject=actor,
        capability="promotion.promote",
        scope=state.candidate.target_ref,
        binding=_binding(state),
        argument_digest=digest_of(_binding(state)),
        source=source,
        expires_at=timestamp(now + timedelta(hours=min(policy.approval_hours for policy in needed.policies))),
    )
    if names := {found.key: name for policy in needed.policies for name, found in policy.approvers.items()}:
        signature = signatures.sign(_message(approval), key())
        if (public := signatures.signer(_message(approval), signature, names)) is None:
            hint = f"The policy's approvers are {', '.join(names.values())}."
            raise ForgeError(Code.PERMISSION_DENIED, "That key is not an approver's.", hint=hint)
        approval = approval.model_copy(update={"subject": names[public], "key": public, "signature": signature})
    if not all(policy.self_approval for policy in needed.policies) and any(
        _is_author(state, name) for name in (actor, approval.subject)
    ):
        raise ForgeError(
            Code.PERMISSION_DENIED,
            f"The policy forbids approving one's own Candidate, and {short(state.id)} is yours.",
            hint=f"Ask someone else to run: forge promote {short(state.id)}",
        )
    return approval


def approvers(state: CandidateState, policy: Policy, now: datetime) -> set[str]:
    """The people whose approvals count under this policy."""
    live = [a for a in state.approvals if a.binding == _binding(state) and timestamp(now) < a.expires_at]
    people = {approval.subject for approval in live}
    if policy.approvers:
        keys = {approval.key for approval in live if is_signed(approval)}
        people = {name for name, approver in policy.approvers.items() if approver.key in keys}
    return {name for name in people if policy.self_approval or not _is_author(state, name)}


def is_signed(approval: Approval) -> bool:
    key, signature = approval.key, approval.signature
    return key is not None and signature is not None and signatures.is_valid(_message(approval), signature, key)


def _message(approval: Approval) -> bytes:
    return canonical({"format": 1, **approval.model_dump(include={"capability", "scope", "binding", "expires_at"})})


def _is_author(state: CandidateState, name: str) -> bool:
    return name.casefold() in map(str.casefold, (state.candidate.created_by, *state.candidate.authors))


def _binding(state: CandidateState) -> dict[str, str]:
    candidate = state.candidate
    return {
        "candidate_id": candidate.candidate_id,
        "content_hash": candidate.content_hash,
        "report": state.report or "",
        "judge": candidate.judge_ref,
        "policy": candidate.promotion_policy_ref.hash,
        "baseline": candidate.baseline_ref,
    }


def _only_adds_cases(old: Judge, new: Judge) -> bool:
    if (changed := changed_paths(old.files, new.files)) != [old.cases_file]:
        return not changed
    before, after = (
        {digest_of([case.values, case.must_pass, case.assertions]) for case in judge.table.cases}
        for judge in (old, new)
    )
    return before <= after
