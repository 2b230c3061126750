"""Returning a target to a version that was active before."""

from forge.protocol.errors import Code, ForgeError
from forge_evolution import switching
from forge_evolution.candidates import require_text
from forge_evolution.context import Capability, Context
from forge_evolution.records import TargetState, short
from forge_evolution.switching import Switch


def rollback(
    context: Context, target: str, reason: str, *, to: str | None = None, command_id: str | None = None
) -> Switch:
    """One step back, or to the version or Candidate `to`. Needs no configuration, which may be what broke."""
    reason = require_text(reason, "reason")
    with context.transaction(context.command(Capability.ROLLBACK, command_id, target, reason, to)) as transaction:
        state = transaction.target(target)
        unfinished = state.degraded.withdrawn if state.degraded else None
        earlier = transaction.earlier_result()
        if earlier and not (unfinished and earlier["content_hash"] == state.active.content_hash):
            return Switch.model_validate(earlier)
        steps = 0 if earlier or (unfinished and to is None) else _steps_back(state, to)
        active, destination = state.active, state.releases[-1 - steps]
        try:
            transaction.revisions.get(destination.content_hash)
        except ForgeError as error:
            switching.degrade(transaction, target, error.message, unfinished)
            raise _degraded(target, error.message, "Repair the store, or choose another version with --to.") from None

        # Forge has no running Sessions to cancel, so none is affected.
        facts = {"from": active.content_hash, "to": destination.content_hash, "reason": reason, "affected_sessions": []}
        if steps:
            transaction.emit("candidate.rolled_back", target, active.candidate_id, steps=steps, **facts)
            if destination.candidate_id:
                transaction.emit("candidate.restored", target, destination.candidate_id)
        else:
            transaction.emit("rollback.completed", target, None, **facts)
        switch = Switch(
            target=target,
            candidate_id=active.candidate_id if steps else None,
            content_hash=destination.content_hash,
            previous=unfinished or active.content_hash,
        )
        switch = switching.commit(transaction, context.workspace.root, switch, is_rollback=True)
        if switch.problem:
            problem = f"Version {short(switch.content_hash)} is active, but the files did not follow. {switch.problem}"
            raise _degraded(target, problem, "Remove the cause and run the same command again.")
        return switch


def _steps_back(state: TargetState, to: str | None) -> int:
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


def _degraded(target: str, problem: str, cure: str) -> ForgeError:
    return ForgeError(
        Code.STORAGE_ERROR,
        f"The rollback did not finish, and '{target}' is degraded. {problem}",
        hint=f"{cure} Nothing can be promoted until a rollback succeeds.",
        details={"degraded": True},
    )
