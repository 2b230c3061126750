"""Checks that the ledger is what its log says, and that nothing in it has changed."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.records import Record
from forge.store import chain
from forge.store.events import parse_line
from forge.store.repository import RESTORE_HINT, storage_errors
from forge.store.tree import Tree
from forge_evolution.context import Capability, Context
from forge_evolution.ledger import Ledger, SnapshotStore
from forge_evolution.projections import ATTEMPTS, CANDIDATES, PROJECTIONS, TARGET_KINDS, TARGETS, Projection
from forge_evolution.records import Attempts, CandidateState, TargetState
from forge_evolution.report import Report


class Audit(Record):
    ok: bool
    events: int
    head: str
    problems: list[str]


def log(context: Context, target: str | None = None) -> Iterator[dict[str, Any]]:
    """Every event from the first, with its hashes. Stops with an error at a damaged one."""
    context.require(Capability.READ)
    ledger = Ledger(context.store)
    name = ledger.target(target).name if target else None
    for event in map(json.loads, ledger.events.lines()):
        if name in (None, event["payload"].get("target")):
            yield event


def verify(context: Context) -> Audit:
    context.require(Capability.READ)
    problems: dict[str, None] = {}
    hashes = [chain.GENESIS]

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except ForgeError as error:
            if error.code is not Code.STORAGE_ERROR:
                raise
            problems[error.message] = None

    with noting():
        ledger = Ledger(context.store)
        replayed = SnapshotStore(Tree(ledger.store))
        with noting():
            for line in ledger.events.lines():
                _replay(replayed, parse_line(line), PROJECTIONS, len(hashes))
                hashes.append(chain.hash_of(line))
            # Reached only with a whole log: half of one would make everything after it look wrong.
            with noting():
                _check_history(ledger, hashes)
            for projection in PROJECTIONS:
                for name in ledger.tree.walk(projection.folder):
                    if f"{projection.folder}/{name}" not in replayed.changed:
                        problems[f"{projection.folder}/{name} in the ledger does not follow from the log."] = None
            for path, state in replayed.changed.items():
                with noting():
                    _check_state(ledger, path, state)
        for contents in (ledger.revisions, ledger.artifacts):
            with noting():
                for key in contents.keys():  # noqa: SIM118
                    with noting():
                        contents.get(key)
    return Audit(ok=not problems, events=len(hashes) - 1, head=hashes[-1], problems=list(problems))


def verify_evidence(ledger: Ledger, state: CandidateState) -> None:
    """The whole chain, and everything that a decision on this Candidate rests on."""
    candidate = state.candidate
    keys: dict[Projection[Any], str]
    keys = {CANDIDATES: state.id, TARGETS: candidate.target_ref, ATTEMPTS: candidate.content_hash}
    # Parsing is most of the cost of a replay, so lines are first chosen by their bytes.
    marks = [state.id, candidate.content_hash, *(f'"kind":"{kind}"' for kind in TARGET_KINDS)]
    relevant = re.compile("|".join(map(re.escape, marks)).encode())
    replayed = SnapshotStore(Tree(ledger.store))
    try:
        for seq, line in enumerate(ledger.events.lines(), 1):
            if relevant.search(line):
                event = parse_line(line)
                _replay(replayed, event, [p for p, key in keys.items() if p.key(event) == key], seq)
        for projection, key in keys.items():
            _check_state(ledger, projection.path(key), replayed.get(projection, key), read=True)
    except ForgeError as error:
        if error.code is not Code.STORAGE_ERROR:
            raise
        raise ForgeError(
            Code.CONFLICT, f"The evidence is damaged. {error.message}", hint=RESTORE_HINT, details=error.details
        ) from None


def _replay(snapshots: SnapshotStore, event: Event, projections: Iterable[Projection[Any]], seq: int) -> None:
    try:
        if event.seq != seq:
            raise ValueError(f"it is numbered {event.seq}")
        snapshots.apply(event, list(projections))
    except (ForgeError, KeyError, TypeError, ValueError) as error:
        raise chain.broken(event.kind, seq, f"cannot have happened: {error}") from None


def _check_history(ledger: Ledger, hashes: list[str]) -> None:
    """A log that was cut short or sealed again no longer extends the logs of the commits before it."""
    later = len(hashes)
    for commit in ledger.store.history(ledger.commit_id):
        head = Ledger(ledger.store, commit).events.head
        if not 0 <= head.seq < later or hashes[head.seq] != head.hash:
            raise ForgeError(Code.STORAGE_ERROR, f"The log was rewritten after commit {commit}, at event {head.seq}.")
        later = head.seq + 1


def _check_state(ledger: Ledger, path: str, state: Record | None, *, read: bool = False) -> None:
    """Compares a stored state with its replay, and looks for all that it names. `read` also checks their hashes."""
    stored = ledger.tree.read(path)
    with storage_errors(f"read {path} in the ledger"):
        matches = stored is None if state is None else stored and type(state).model_validate_json(stored) == state
    if not matches:
        raise ForgeError(Code.STORAGE_ERROR, f"{path} in the ledger does not follow from the log.")
    revisions: list[str] = []
    artifacts: list[str] = []
    match state:
        case CandidateState(candidate=candidate):
            revisions = [candidate.artifact_ref, candidate.baseline_ref, candidate.judge_ref]
        case TargetState():
            releases = [state.active] if read else state.releases
            revisions = [key for release in releases for key in (release.content_hash, release.judge_ref)]
            if ledger.tree.entry(f"active/{state.name}") != ledger.revisions.files_entry(state.active.content_hash):
                raise ForgeError(Code.STORAGE_ERROR, f"active/{state.name} in the ledger is not the active version.")
        case Attempts():
            for attempt in state.attempts:
                artifacts += Report.from_bytes(ledger.artifacts.get(attempt.report)).artifact_hashes()
    for contents, keys in ((ledger.revisions, revisions), (ledger.artifacts, artifacts)):
        for key in keys:
            if read or ledger.tree.entry(contents.path(key)) is None:
                contents.get(key)
