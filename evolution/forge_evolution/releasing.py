"""What CI does after a merge: take each changed target as far as its policy allows with no person."""

from collections.abc import Callable
from itertools import islice
from typing import Literal

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import content_hash
from forge.protocol.records import Record
from forge.workspace import git
from forge.workspace.sources import commit_files, working_files
from forge_evolution import candidates, evaluation, exports, promotion, sharing, targets
from forge_evolution.context import Context
from forge_evolution.judge import Judge
from forge_evolution.lifecycle import OPEN, PROMOTABLE, Stage
from forge_evolution.records import CandidateState, short
from forge_evolution.rollback import revert_command
from forge_evolution.running.job import Options
from forge_evolution.status import RECENT_CANDIDATES

Progress = Callable[[int, int], None]


class Step(Record):
    outcome: Literal["unchanged", "held", "promoted", "waiting", "rejected", "error"]
    message: str
    candidate_id: str | None = None
    next: str | None = None
    error: dict[str, object] | None = None


def release(
    context: Context, options: Options | None = None, *, progress: Progress = lambda done, total: None
) -> dict[str, Step]:
    """Releases what HEAD holds, and shares the ledger. It never approves."""
    config = context.workspace.config()
    sharing.pull(context)
    targets.init(context)
    sharing.push(context)
    steps = {}
    for name in config.targets:
        try:
            steps[name] = _advance(context, name, options, progress)
        except ForgeError as error:
            steps[name] = Step(outcome="error", message=error.message, next=error.hint, error=error.to_json())
    sharing.push(context)
    return steps


def _advance(context: Context, name: str, options: Options | None, progress: Progress) -> Step:
    workspace, target = context.workspace, context.ledger().target(name)
    paths = workspace.config().target(name).paths
    merged = content_hash(commit_files(workspace.root, "HEAD")(paths))
    if workspace.config().target(name).publish:
        # The URL may be new, or an earlier run may have failed to reach it.
        exports.publish(context, name)
    # A checkout may have other line endings than its commit, and the active version may have come from either.
    is_clean = not git.compare(workspace.root, "status", "--porcelain", "--", *paths)
    if (active := target.active.content_hash) in (merged, is_clean and content_hash(working_files(workspace)(paths))):
        return Step(outcome="unchanged", message=f"Version {short(active)} is active.")
    if merged in target.withdrawn:
        message = f"The branch holds version {short(merged)}, which was rolled back."
        return Step(outcome="held", message=message, next=revert_command(name))
    if any(release.content_hash == merged for release in target.releases):
        # Someone has promoted from a clone and not merged yet. Releasing the branch would undo that.
        message = f"The branch holds version {short(merged)}, which is older than the active one."
        return Step(outcome="held", message=message, next=f'forge rollback {name} --to {short(merged)} --reason "..."')

    state = _existing(context, name, merged, target.active.content_hash)
    if state is None:
        goal = git.log(workspace.root, "%s", ["-1"], paths)
        state = candidates.create_candidate(context, name, goal[:1000].strip() or "A merged change", revision="HEAD")
    if state.stage in (Stage.PREPARED, Stage.EVALUATING):
        evaluation.evaluate(context, state.id, options, progress=progress)
        state = context.ledger().candidate(state.id)
    if state.stage not in PROMOTABLE:
        return Step(outcome="rejected", message=state.reason or "", candidate_id=state.id)
    try:
        promotion.promote(context, state.id, source="ci")
    except ForgeError as error:
        if error.code is not Code.PERMISSION_DENIED or "approvals" not in error.details:
            raise
        command = f"forge pull && forge promote {short(state.id)}"
        return Step(outcome="waiting", message=error.message, candidate_id=state.id, next=command)
    return Step(outcome="promoted", message=f"Version {short(merged)} is active.", candidate_id=state.id)


def _existing(context: Context, name: str, content: str, baseline: str) -> CandidateState | None:
    """A Candidate that asks the same, so that running again neither piles them up nor forgets a denial."""
    judge = Judge(name, context.workspace.config(), working_files(context.workspace)).hash
    for state in islice(candidates.candidates(context, name), RECENT_CANDIDATES):
        frozen = state.candidate
        same = (frozen.content_hash, frozen.baseline_ref, frozen.judge_ref) == (content, baseline, judge)
        if same and state.stage in (*OPEN, Stage.REJECTED, Stage.DENIED):
            return state
    return None
