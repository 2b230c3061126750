"""Where each target stands, and what to type next."""

from itertools import islice
from typing import Any

from forge.protocol.errors import ForgeError
from forge.protocol.files import changed_paths, content_hash
from forge.protocol.records import Record
from forge.workspace.config import Config
from forge.workspace.sources import working_files
from forge_evolution.candidates import create_command
from forge_evolution.context import Context
from forge_evolution.ledger import Ledger
from forge_evolution.lifecycle import OPEN, PROMOTABLE, Stage
from forge_evolution.records import CandidateState, short

# Older ones are in `forge candidate list`. Looking no further keeps the cost the same at any length of ledger.
RECENT_CANDIDATES = 50


class TargetStatus(Record):
    content_hash: str
    candidate_id: str | None
    state: str
    released_at: str
    drift: list[str]
    """Working files that differ from the active version."""
    degraded: str | None
    note: str | None
    open_candidates: list[dict[str, Any]]
    next: str | None


class Status(Record):
    targets: dict[str, TargetStatus]
    unregistered: list[str]
    next: str | None


def status(context: Context) -> Status:
    ledger, config = context.ledger(), context.workspace.config()
    recent = list(islice(ledger.candidates(), RECENT_CANDIDATES))
    targets = {name: _target(context, ledger, config, name, recent) for name in ledger.target_names()}
    unregistered = [name for name in config.targets if name not in targets]
    steps = [target.next for target in targets.values() if target.next]
    if unregistered:
        steps.insert(0, "forge init")
    if not config.targets:
        steps.append("forge target add PROMPT --cases FILE --model NAME")
    return Status(targets=targets, unregistered=unregistered, next=next(iter(steps), None))


def next_step(state: CandidateState) -> str | None:
    if state.stage is Stage.PREPARED:
        return f"forge eval run {short(state.id)}"
    return f"forge promote {short(state.id)}" if state.stage in PROMOTABLE else None


def _target(context: Context, ledger: Ledger, config: Config, name: str, recent: list[CandidateState]) -> TargetStatus:
    state = ledger.target(name)
    active = state.active
    files = released = ledger.revisions.get(active.content_hash)
    note = step = None
    try:
        files = working_files(context.workspace)(config.target(name).paths)
    except ForgeError as error:
        note = error.message
    own = [c for c in recent if c.candidate.target_ref == name and c.candidate.baseline_ref == active.content_hash]
    waiting = [candidate for candidate in own if candidate.stage in OPEN]
    if drift := changed_paths(released, files):
        working = content_hash(files)
        frozen = next((candidate for candidate in own if candidate.candidate.content_hash == working), None)
        if frozen and frozen.stage in OPEN:
            step = next_step(frozen)
        elif working in state.withdrawn:
            note, step = "The working files hold a version that was rolled back.", f"forge export {name} ."
        elif frozen and frozen.stage in (Stage.REJECTED, Stage.DENIED):
            note = f"The working files were rejected as Candidate {short(frozen.id)}. Edit them, or discard the edit."
            step = f"forge export {name} ."
        else:
            step = create_command(name)
    elif waiting:
        step = next_step(waiting[0])
    return TargetStatus(
        content_hash=active.content_hash,
        candidate_id=active.candidate_id,
        state="degraded" if state.degraded else _state(ledger, active.candidate_id),
        released_at=active.released_at,
        drift=drift,
        degraded=state.degraded.reason if state.degraded else None,
        note=note,
        open_candidates=[candidate.summary() for candidate in waiting],
        next=f'forge rollback {name} --reason "..."' if state.degraded else step,
    )


def _state(ledger: Ledger, candidate_id: str | None) -> str:
    return ledger.candidate(candidate_id).stage.state if candidate_id else "registered"
