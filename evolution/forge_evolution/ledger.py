"""The ledger: one ref whose commit holds the log, the state that follows from it, and all that it names."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pygit2 import Oid

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import Event, new_id, timestamp
from forge.protocol.records import Record
from forge.store.content import ArtifactStore, Shelf, WorkspaceRevisionStore
from forge.store.events import EventStore
from forge.store.repository import Store, storage_errors
from forge.store.tree import Shards, Tree
from forge.workspace.layout import LEDGER_REF, ledger_commit
from forge_evolution.lifecycle import Stage
from forge_evolution.projections import (
    ATTEMPTS,
    CANDIDATES,
    PROJECTIONS,
    RECEIPTS,
    TARGETS,
    Projection,
    receipt_key,
)
from forge_evolution.records import Attempts, CandidateState, Delivery, Receipt, TargetState

FindShelf = Callable[[], Shelf | None]


class SnapshotStore:
    """The latest state of each projection, so that no command has to replay the log."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.changed: dict[str, Record] = {}

    def get[State: Record](self, projection: Projection[State], key: str) -> State | None:
        path = projection.path(key)
        if isinstance(state := self.changed.get(path), projection.model):
            return state
        data = self._tree.read(path)
        with storage_errors(f"read {path} in the ledger"):
            return None if data is None else projection.model.model_validate_json(data)

    def apply(self, event: Event, projections: Collection[Projection[Any]] = PROJECTIONS) -> None:
        for projection in projections:
            if key := projection.key(event):
                self.changed[projection.path(key)] = projection.reduce(self.get(projection, key), event)


class Ledger:
    """A view of one commit, which later writes do not disturb."""

    def __init__(self, store: Store, commit: Oid | None = None, shelf: FindShelf = lambda: None) -> None:
        self.store = store
        self.commit_id = commit or ledger_commit(store)
        self.tree = Tree(store, self.commit_id)
        self.events = EventStore(self.tree)
        self.artifacts = ArtifactStore(self.tree, shelf)
        self.revisions = WorkspaceRevisionStore(self.tree)
        self.snapshots = SnapshotStore(self.tree)

    def target_names(self) -> list[str]:
        return self.tree.names(TARGETS.folder)

    def target(self, name: str) -> TargetState:
        if state := self.snapshots.get(TARGETS, name):
            return state
        names = self.target_names()
        raise ForgeError(
            Code.VALIDATION,
            f"No target '{name}' is registered.",
            hint=f"{suggest(name, names) if names else ''} If it is new in forge.toml, run `forge init`.".strip(),
        )

    def attempts(self, content_hash: str) -> Attempts:
        return self.snapshots.get(ATTEMPTS, content_hash) or Attempts()

    def candidate(self, prefix: str) -> CandidateState:
        if prefix.isalnum() and (state := self.snapshots.get(CANDIDATES, prefix)):
            return state
        found = Shards(self.tree, CANDIDATES.folder).keys(prefix) if prefix else []
        if len(found) == 1:
            return self.candidate(found[0])
        problem = f"{len(found)} Candidates have ids that start" if found else "No Candidate's id starts"
        raise ForgeError(Code.VALIDATION, f"{problem} with '{prefix}'.", hint="See `forge candidate list`.")

    def candidates(self) -> Iterator[CandidateState]:
        """Newest first."""
        for event in self.events.newest_first(b'"kind":"candidate.created"'):
            yield self.candidate(event.candidate_id or "")

    def named_or_latest(self, prefix: str | None, stages: Collection[Stage | None], purpose: str) -> CandidateState:
        if prefix is not None:
            return self.candidate(prefix)
        for state in self.candidates():
            if state.stage in stages:
                return state
        raise ForgeError(Code.VALIDATION, f"There is no Candidate to {purpose}.", hint="See `forge status`.")


@dataclass(frozen=True)
class Command:
    actor: str
    capability: str
    request: str
    """A hash of what was asked, to tell a retry from another command under the same id."""
    id: str = field(default_factory=new_id)


class Transaction(Ledger):
    """One command's events. Nothing is visible until `commit`, and then all of it is. Needs the store's lock."""

    def __init__(
        self, store: Store, command: Command, now: datetime, shelf: FindShelf = lambda: None, base: Oid | None = None
    ) -> None:
        super().__init__(store, base, shelf)
        self.land: Callable[[Oid], None] | None = None
        """Pushes a commit of a shared ledger, which has to succeed before the commit counts here."""
        self.published: dict[str, tuple[str, Delivery]] = {}
        """The version of each target that this command has announced, and where."""
        self.command = command
        self.now = now
        self._pending: list[Event] = []

    def earlier_result(self) -> dict[str, Any] | None:
        receipt = self.snapshots.get(RECEIPTS, receipt_key(self.command.id))
        if receipt and receipt.request != self.command.request:
            raise ForgeError(
                Code.CONFLICT,
                f"The command id '{self.command.id}' was already used for a different command.",
                hint="Give each command an id of its own, and reuse one only to retry.",
            )
        return receipt.result if receipt else None

    def emit(self, kind: str, target: str, candidate_id: str | None = None, **payload: Any) -> None:
        event = Event(
            event_id=new_id(),
            seq=0,
            occurred_at=timestamp(self.now),
            kind=kind,
            candidate_id=candidate_id,
            command_id=self.command.id,
            correlation_id=self.command.id,
            causation_id=self._pending[-1].event_id if self._pending else self.command.id,
            payload={"target": target, "actor": self.command.actor, "capability": self.command.capability, **payload},
        )
        self.append(event)

    def append(self, event: Event) -> None:
        event = event.model_copy(update={"seq": self.events.head.seq + len(self._pending) + 1})
        self.snapshots.apply(event)
        self._pending.append(event)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        count, states = len(self._pending), dict(self.snapshots.changed)
        try:
            yield
        except BaseException:
            del self._pending[count:]
            self.snapshots.changed = states
            raise

    def commit(self, result: dict[str, Any] | None = None) -> None:
        """With a `result` the command is finished, and a retry of its id gets that result back."""
        if not self._pending:
            return
        if result is not None and self.earlier_result() is None:
            self._pending[-1].payload["receipt"] = Receipt(request=self.command.request, result=result).to_json()
            self.snapshots.apply(self._pending[-1], [RECEIPTS])
        parent, commit = self.commit_id, self.write()
        if self.land:
            self.land(commit)
        # Everything so far is unreachable. A crash before this line leaves the old state, and after it the new.
        self.store.swap(LEDGER_REF, parent, commit)

    def write(self) -> Oid:
        """Makes a commit that no ref names yet."""
        for event in self._pending:
            self.events.append(event)
        self.events.flush()
        for path, state in self.snapshots.changed.items():
            self.tree.put(path, state.to_bytes())
            if isinstance(state, TargetState) and not state.degraded:
                self.tree.link(f"active/{state.name}", self.revisions.files_entry(state.active.content_hash))
        subject = ", ".join(dict.fromkeys(event.kind for event in self._pending))
        self.commit_id = self.store.commit(self.tree.write(), self.commit_id, subject, self.now)
        self._pending.clear()
        self.snapshots.changed.clear()
        return self.commit_id
