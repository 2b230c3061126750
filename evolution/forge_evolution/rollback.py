"""Returning a target to a version that was active before."""

from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record
from forge.workspace.layout import LOCAL_STORE, Workspace
from forge_evolution import sharing, switching
from forge_evolution.candidates import require_text
from forge_evolution.context import Capability, Context
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.projections import TARGETS
from forge_evolution.publishing import in_force
from forge_evolution.records import TargetState, short
from forge_evolution.switching import Switch
lazy from forge.session import upkeep


def rollback(
    context: Context,
    target: str,
    reason: str,
    *,
    to: str | None = None,
    active: str | None = None,
    command_id: str | None = None,
) -> Switch:
    """One step back, or to the version or Candidate `to`. Needs no configuration, which may be what broke.

    With `active`, it is refused unless that is still the active version.
    """
    reason = require_text(reason, "reason")
    command = context.command(Capability.ROLLBACK, command_id, target, reason, to)
    known = Ledger(sharing.store_of(context)).snapshots.get(TARGETS, target)
    tried: set[str] = set()

    def act(transaction: Transaction) -> Switch:
        state = transaction.target(target)
        unfinished = state.degraded.withdrawn if state.degraded else None
        earlier = transaction.earlier_result()
        if earlier and not (unfinished and earlier["content_hash"] == state.active.content_hash):
            return Switch.model_validate(earlier)
        tried.add(state.active.content_hash)
        has_moved = not earlier and active not in (None, state.active.content_hash)
        steps = 0 if earlier or has_moved else steps_due(state, to)
        # Two people who answer the same incident must not go back two versions between them.
        if has_moved or (steps and to is None and (len(tried) > 1 or (known and known.withdrawn != state.withdrawn))):
            raise ForgeError(
                Code.CONFLICT,
                f"Someone else has switched '{target}' meanwhile, to version {short(state.active.content_hash)}.",
                hint=f"See `forge log {target}`. To withdraw that version too, run this again.",
            )
        return withdraw(transaction, context.workspace, state, steps, reason)

    return sharing.decide(context, command, act)


def withdraw(
    transaction: Transaction,
    workspace: Workspace,
    state: TargetState,
    steps: int,
    reason: str,
    *,
    guarded: Record | None = None,
) -> Switch:
    """With no steps, finishes a rollback that failed. `guarded` is the result of the observation that demands it."""
    target, active, destination = state.name, state.active, state.releases[-1 - steps]
    unfinished = state.degraded.withdrawn if state.degraded else None
    try:
        transaction.revisions.get(destination.content_hash)
    except ForgeError as error:
        switching.degrade(transaction, target, error.message, unfinished)
        raise degraded(target, error.message, "Repair the store, or choose another version with --to.") from None

    automatic = guarded is not None
    kept = state.releases[: len(state.releases) - steps]
    dropped = {one.content_hash for one in state.releases} - {one.content_hash for one in kept}
    sessions = upkeep.using(workspace, target, dropped)
    ends = {"from": active.content_hash, "to": destination.content_hash}
    facts = {**ends, "reason": reason, "affected_sessions": sessions}
    if steps:
        transaction.emit(
            "candidate.rolled_back", target, active.candidate_id, steps=steps, automatic=automatic, **facts
        )
        if destination.candidate_id:
            transaction.emit("candidate.restored", target, destination.candidate_id)
    else:
        transaction.emit("rollback.completed", target, None, **facts)
    switch = Switch(
        target=target,
        candidate_id=active.candidate_id if steps else None,
        content_hash=destination.content_hash,
        previous=unfinished or active.content_hash,
        automatic=automatic,
        affected_sessions=sessions,
        revert=None if workspace.store_path == workspace.root / LOCAL_STORE else revert_command(target),
    )
    delivery = in_force(workspace, state)
    switch = switching.commit(transaction, workspace.root, switch, delivery, is_rollback=True, result=guarded)
    if failure := switch.unpublished or switch.problem:
        what = "applications have not been told" if switch.unpublished else "the files did not follow"
        raise degraded(target, f"Version {short(switch.content_hash)} is active, but {what}. {failure}")
    return switch


def revert_command(target: str) -> str:
    return f"forge export {target} ., then commit those files"


def steps_due(state: TargetState, to: str | None) -> int:
    if to is None and state.degraded and state.degraded.withdrawn:
        return 0
    newest_first = state.releases[::-1]
    if to is None:
        steps = [1] if len(newest_first) > 1 else []
    else:
        steps = [
            step
            for step, release in enumerate(newest_first)
            if to and (release.content_hash.startswith(to) or (release.candidate_id or "").startswith(to))
            # Naming the active version is how a degraded target stays where it is.
            if step or state.degraded
        ]
    if len({newest_first[step].content_hash for step in steps}) == 1:
        return steps[0]
    if len(newest_first) == 1:
        raise ForgeError(Code.CONFLICT, f"'{state.name}' is at its first version, so there is nothing to go back to.")
    raise ForgeError(
        Code.VALIDATION,
        f"'{to}' does not name exactly one earlier version of '{state.name}'.",
        hint=f"Newest first, they are: {', '.join(short(release.content_hash) for release in newest_first[1:21])}",
    )


def degraded(target: str, problem: str, cure: str | None = None) -> ForgeError:
    cure = cure or f'Remove the cause, then finish it: forge rollback {target} --reason "...".'
    return ForgeError(
        Code.STORAGE_ERROR,
        f"The rollback did not finish, and '{target}' is degraded. {problem}",
        hint=f"{cure} Nothing can be promoted until a rollback succeeds.",
        details={"degraded": True},
    )
