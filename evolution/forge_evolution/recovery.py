"""Puts in order what a killed command left behind."""

from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from forge.store.disk import locked
from forge.store.repository import Store
from forge_evolution import switching
from forge_evolution.ledger import Command, Transaction
from forge_evolution.lifecycle import Stage
from forge_evolution.projections import CANDIDATES


def evaluation_lock(store: Store, candidate_id: str) -> AbstractContextManager[bool]:
    """Held for the length of an evaluation. Taken only under the store's lock, which makes removing it safe."""
    return locked(evaluation_file(store, candidate_id), wait=False)


def evaluation_file(store: Store, candidate_id: str) -> Path:
    return store.path / "evaluations" / candidate_id


def is_due(store: Store) -> bool:
    return switching.intent_path(store).exists() or bool(_evaluation_locks(store))


def begin(store: Store, now: datetime) -> Transaction:
    return Transaction(store, Command("forge", "recovery", ""), now)


def recover(store: Store, now: datetime) -> None:
    """The caller holds the store's lock."""
    if not is_due(store):
        return
    transaction = begin(store, now)
    if switching.intent_path(store).exists():
        switching.resume(transaction)
    for lock in _evaluation_locks(store):
        with evaluation_lock(store, lock.name) as abandoned:
            if abandoned:
                abandon_evaluation(transaction, lock.name)
                transaction.commit()
                lock.unlink()


def abandon_evaluation(transaction: Transaction, candidate_id: str, reason: str = "It was interrupted.") -> None:
    state = transaction.snapshots.get(CANDIDATES, candidate_id)
    if state and state.stage is Stage.EVALUATING:
        transaction.emit("evaluation.failed", state.candidate.target_ref, candidate_id, reason=reason)


def release_evaluation(store: Store, candidate_id: str) -> None:
    evaluation_file(store, candidate_id).unlink(missing_ok=True)


def _evaluation_locks(store: Store) -> list[Path]:
    return list((store.path / "evaluations").glob("*"))
