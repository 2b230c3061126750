"""Checks that the ledger is what its log says, and that nothing in it has changed."""

import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.records import Record
from forge.store import chain
from forge.store.events import parse_line
from forge.store.repository import RESTORE_HINT, storage_errors
from forge.store.tree import Tree
from forge.workspace.layout import Workspace
from forge_evolution.context import Capability, Context
from forge_evolution.decisions import Referee
from forge_evolution.ledger import Ledger, SnapshotStore
from forge_evolution.projections import ATTEMPTS, CANDIDATES, PROJECTIONS, PROPOSALS, TARGET_KINDS, TARGETS, Projection
from forge_evolution.records import Attempts, CandidateState, TargetState
from forge_evolution.report import Report
lazy from forge.session import upkeep
lazy from forge.workspace import revisions

_STATE_FOLDERS = tuple(f"{projection.folder}/" for projection in PROJECTIONS)


class Audit(Record):
    ok: bool
    events: int
    head: str
    problems: list[str]
    revisions: int = 0
    sessions: int = 0


def log(context: Context, target: str | None = None, limit: int | None = None) -> Iterator[dict[str, Any]]:
    """Every event from the first, or the last `limit`, with its hashes. Stops with an error at a damaged one."""
    context.require(Capability.READ)
    ledger = Ledger(context.store)
    name = ledger.target(target).name if target else None
    lines = ledger.events.lines()
    if name:
        lines = (line for line in lines if json.loads(line)["payload"].get("target") == name)
    yield from map(json.loads, deque(lines, limit) if limit else lines)


def verify(context: Context, anchor: str | None = None) -> Audit:
    """`anchor` is an event's hash or a ledger commit's id from an outside record. The ledger must still hold it."""
    context.require(Capability.READ)
    if anchor is not None and not re.fullmatch("[0-9a-f]{12,64}", anchor := anchor.strip().lower()):
        hint = "Give at least 12 digits of the hash that `forge verify` printed."
        raise ForgeError(Code.VALIDATION, "The anchor is not a hash.", hint=hint)

    history = revisions.Workspace.around(context.folder)
    sessions, damaged = upkeep.verify(Workspace(history.root).store_path)
    problems = history.verify()
    if anchor is None and not Workspace.find(context.folder) and (problems or history.find("latest")):
        # Revisions need no targets, and so no ledger.
        found = Audit(ok=True, events=0, head=chain.GENESIS, problems=[])
    else:
        found = examine(lambda: Ledger(context.store, shelf=context.shelf), anchor=anchor)
    kept = 0 if problems else len(history.history().revisions)
    problems = found.problems + problems + damaged
    return found.model_copy(update={"ok": not problems, "problems": problems, "revisions": kept, "sessions": sessions})


def examine(
    open_ledger: Callable[[], Ledger], *, since: Ledger | None = None, anchor: str | None = None, shelved: bool = True
) -> Audit:
    """Checks the whole chain, and all else that differs from the trusted ledger `since`."""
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
        ledger = open_ledger()
        trusted = since.events.head.seq if since else 0
        replayed = SnapshotStore(since.tree if since else Tree(ledger.store))
        referee = Referee(ledger, shelved=shelved)
        paths = _paths_changed(ledger, since)
        with noting():
            for seq, line in enumerate(ledger.events.lines(), 1):
                if seq > trusted:
                    event = parse_line(line)
                    with noting(), _blaming(event, seq):
                        referee.check(replayed, event)
                    with _blaming(event, seq):
                        replayed.apply(event)
                hashes.append(chain.hash_of(line))
            # Reached only with a whole log: half of one would make everything after it look wrong.
            with noting():
                _check_history(ledger, hashes, since)
            for path in paths:
                if path.startswith(_STATE_FOLDERS) and path not in replayed.changed:
                    problems[f"{path} in the ledger does not follow from the log."] = None
            targets = {TARGETS.path(name): replayed.get(TARGETS, name) for name in ledger.target_names()}
            for path, state in {**targets, **replayed.changed}.items():
                with noting():
                    _check_state(ledger, path, state)
            marks = itertools.chain(hashes, map(str, ledger.store.history(ledger.commit_id)))
            if anchor and not any(mark.startswith(anchor) for mark in marks):
                problems[f"The ledger does not hold the anchor {anchor}: it was rewritten or cut short."] = None
        for contents in (ledger.revisions, ledger.artifacts):
            for key in {path.split("/")[2] for path in paths if re.match(f"{contents.folder}/../.", path)}:
                with noting():
                    if shelved or not ledger.artifacts.is_shelved(key):
                        contents.get(key)
    return Audit(ok=not problems, events=len(hashes) - 1, head=hashes[-1], problems=list(problems))


def verify_evidence(ledger: Ledger, target: str, content: str, candidate_id: str | None = None) -> None:
    """The whole chain, and everything that a decision on this content rests on."""
    keys: dict[Projection[Any], str] = {TARGETS: target, ATTEMPTS: content, PROPOSALS: content}
    if candidate_id:
        keys[CANDIDATES] = candidate_id
    # Parsing is most of the cost of a replay, so lines are first chosen by their bytes.
    names = {content.encode(), (candidate_id or content).encode()}
    of_a_target = re.compile(f'"kind":"(?:{"|".join(map(re.escape, TARGET_KINDS))})"'.encode())

    def is_relevant(text: bytes) -> object:
        return any(name in text for name in names) or of_a_target.search(text)

    replayed = SnapshotStore(Tree(ledger.store))
    try:
        for seq, line in ledger.events.matching(is_relevant):
            with _blaming(event := parse_line(line), seq):
                replayed.apply(event, [p for p, key in keys.items() if p.key(event) == key])
        for projection, key in keys.items():
            _check_state(ledger, projection.path(key), replayed.get(projection, key), read=bool(candidate_id))
    except ForgeError as error:
        if error.code is not Code.STORAGE_ERROR or "url" in error.details:
            raise
        raise ForgeError(
            Code.CONFLICT, f"The evidence is damaged. {error.message}", hint=RESTORE_HINT, details=error.details
        ) from None


@contextmanager
def _blaming(event: Event, seq: int) -> Iterator[None]:
    try:
        if event.seq != seq:
            raise ValueError(f"it is numbered {event.seq}")
        yield
    except (ForgeError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, ForgeError) and error.code not in (Code.CONFLICT, Code.VALIDATION, Code.INTERNAL):
            raise
        raise chain.broken(event.kind, seq, f"cannot have happened: {error}") from None


def _paths_changed(ledger: Ledger, since: Ledger | None) -> list[str]:
    if since is None:
        return [f"{folder}/{path}" for folder in ledger.tree.names() for path in ledger.tree.walk(folder)]
    with storage_errors("compare two ledgers"):
        return [delta.new_file.path for delta in ledger.store.git.diff(since.commit_id, ledger.commit_id).deltas]


def _check_history(ledger: Ledger, hashes: list[str], since: Ledger | None) -> None:
    """A log that was cut short or sealed again no longer extends the logs of the commits before it."""
    later = len(hashes)
    for commit in ledger.store.history(ledger.commit_id):
        head = Ledger(ledger.store, commit).events.head
        if not 0 <= head.seq < later or hashes[head.seq] != head.hash:
            raise ForgeError(Code.STORAGE_ERROR, f"The log was rewritten after commit {commit}, at event {head.seq}.")
        later = head.seq + 1
        if since and commit == since.commit_id:
            return
    if since:
        raise ForgeError(Code.STORAGE_ERROR, f"The ledger's history no longer holds commit {since.commit_id}.")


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
            artifacts = list(state.window.batches if state.window else ())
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
