"""Counting production results towards a promoted Candidate's window, and acting on what they show."""

from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import timestamp
from forge.protocol.records import Record
from forge_evolution import evaluation, guards, intake, sharing
from forge_evolution.context import Capability, Context
from forge_evolution.guards import Reading
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.lifecycle import Stage
from forge_evolution.publishing import inbox
from forge_evolution.records import CandidateState, TargetState, Window, short
from forge_evolution.rollback import degraded, withdraw
from forge_evolution.running.job import Options
from forge_evolution.switching import Switch


class Observed(Record):
    target: str
    content_hash: str
    candidate_id: str | None
    state: str
    """observing, accepted or rolled_back; or registered for a first version, which has no window."""
    new_results: int = 0
    guards: list[Reading] = Field(default_factory=list)
    results_needed: int | None = None
    ends_at: str | None = None
    notes: list[str] = Field(default_factory=list)
    rollback: Switch | None = None


def observe(
    context: Context,
    target: str,
    *,
    file: str | Path | None = None,
    version: str | None = None,
    rerun: Options | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    command_id: str | None = None,
) -> Observed:
    """Takes what applications have left, and also the rows of `file` and a fresh run of the suite, if asked.

    `version` is the one that produced those rows of the file that do not say.
    """
    command = context.command(Capability.OBSERVE, command_id, target, str(file), version, rerun is not None)
    sampled: dict[str, list[dict[str, float]]] = {}
    failures = []
    if rerun:
        sharing.refresh(context)
        ledger = context.ledger()
        try:
            if watched := _watched(ledger, ledger.target(target)):
                sampled[watched[0].id] = evaluation.rerun(context, watched[0].candidate, rerun, progress)
        except ForgeError as error:
            failures.append(error)

    def act(transaction: Transaction) -> Observed:
        state = transaction.target(target)
        if state.degraded:
            raise degraded(target, state.degraded.reason)
        if earlier := transaction.earlier_result():
            return Observed.model_validate(earlier)
        active = state.active
        found = Observed(
            target=target,
            content_hash=active.content_hash,
            candidate_id=active.candidate_id,
            state=transaction.candidate(active.candidate_id).stage.state if active.candidate_id else "registered",
        )
        if (watched := _watched(transaction, state)) is None:
            return found
        candidate, window = watched
        batch = intake.Batch(window, map(transaction.artifacts.get, _batches_of(transaction, active.content_hash)))
        batch.errors += failures
        with batch.deferring():
            batch.take_inbox(inbox(context.workspace, state), target, active.content_hash)
        with batch.deferring():
            if file:
                rows = intake.ResultFile((context.folder / file).resolve(), context.workspace.root, version)
                batch.take_file(rows, active.content_hash)
        batch.take(sampled.get(candidate.id, ()))
        return _conclude(context, transaction, state, found, batch)

    return sharing.decide(context, command, act)


def _watched(ledger: Ledger, target: TargetState) -> tuple[CandidateState, Window] | None:
    state = ledger.candidate(target.active.candidate_id) if target.active.candidate_id else None
    return (state, state.window) if state and state.window and state.stage is Stage.OBSERVING else None


def _batches_of(ledger: Ledger, content: str) -> list[str]:
    """From every window that this content has had, so that a file's old rows do not count against it again."""
    states = map(ledger.candidate, {attempt.candidate_id for attempt in ledger.attempts(content).attempts})
    return [key for state in states if state.window for key in state.window.batches]


def _conclude(
    context: Context, transaction: Transaction, target: TargetState, found: Observed, batch: intake.Batch
) -> Observed:
    name, identifier, window = target.name, found.candidate_id or "", batch.window
    if batch.count or batch.sources.names:
        key, results = transaction.artifacts.put(batch.sources.to_bytes()).hash, batch.histograms()
        window = guards.with_results(window, results, key)
        seen = "; ".join(reading.describe() for reading in guards.readings(window))
        facts = {"results": results, "batch": key, "count": batch.count, "reason": seen}
        transaction.emit("observation.recorded", name, identifier, **facts)
    readings = guards.readings(window)
    found = found.model_copy(
        update={
            "new_results": batch.count,
            "guards": readings,
            "results_needed": window.results,
            "ends_at": timestamp(guards.ends_at(window)),
            "notes": batch.notes(),
        }
    )
    if fired := [reading for reading in readings if reading.fired]:
        if len(target.releases) < 2:
            raise ForgeError(Code.CONFLICT, f"A guard of {short(identifier)} fired, and there is no earlier version.")
        found = found.model_copy(update={"state": Stage.ROLLED_BACK.state})
        reason = f"A guard fired: {fired[0].describe()}."
        switch = withdraw(transaction, context.workspace, target, 1, reason, guarded=found)
        return found.model_copy(update={"rollback": switch})
    if batch.errors:
        transaction.commit()
        raise batch.errors[0]
    if guards.has_passed(window, transaction.now):
        found = found.model_copy(update={"state": Stage.ACCEPTED.state})
        transaction.emit("candidate.accepted", name, identifier, reason="Its window passed with every guard holding.")
    transaction.commit(found.to_json())
    return found
