"""Switches a target's active version, publishes it, and has the working files follow it.

These cannot change in one step. So an intent is written first, the ledger is swapped, the rest follows, and the
intent is removed. Whoever finds an intent left behind finishes the work if the swap happened, and drops it if not.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from forge.protocol.errors import ForgeError
from forge.protocol.events import require_format
from forge.protocol.files import Files, content_hash
from forge.protocol.records import Record
from forge.store.disk import replace_file
from forge.store.repository import Store, storage_errors
from forge.workspace.layout import Workspace
from forge.workspace.restore import Followed, follow
from forge.workspace.sources import read_folder
from forge_evolution.ledger import Transaction
from forge_evolution.publishing import announce
from forge_evolution.records import Delivery
from forge_evolution.remote import is_shared
lazy from forge.session import upkeep
lazy from forge.session.pins import withdrawal

FORMAT = 1


class Switch(Record):
    target: str
    candidate_id: str | None
    """The Candidate that was promoted or withdrawn."""
    content_hash: str
    previous: str
    automatic: bool = False
    revert: str | None = None
    """How to take a withdrawn version off a branch."""
    affected_sessions: list[str] = Field(default_factory=list)
    """Those that used a withdrawn version, and were cancelled."""
    published: str | None = None
    unpublished: str | None = None
    """Why applications could not be told."""
    files: Followed = Field(default_factory=Followed)
    problem: str | None = None
    """Why the working files could not follow."""


class Intent(Record):
    format: int = FORMAT
    root: str
    switch: Switch
    delivery: Delivery
    is_rollback: bool


def intent_path(store: Store) -> Path:
    return store.path / "switching.json"


def commit(
    transaction: Transaction,
    root: Path,
    switch: Switch,
    delivery: Delivery,
    *,
    is_rollback: bool,
    result: Record | None = None,
) -> Switch:
    """A retry of the command gets `result`, which is by default the switch."""
    intent = Intent(root=str(root), switch=switch, delivery=delivery, is_rollback=is_rollback)
    replace_file(intent_path(transaction.store), intent.to_bytes())
    transaction.commit((result or switch).to_json())
    return _finish(transaction, intent)


def resume(transaction: Transaction, *, pulled: bool = False) -> None:
    path = intent_path(transaction.store)
    with storage_errors(f"read {path}", "Remove that file, then check the working files with `forge status`."):
        intent = Intent.model_validate_json(path.read_bytes())
    require_format(str(path), intent.format, FORMAT)
    swapped = transaction.target(intent.switch.target).active.content_hash == intent.switch.content_hash
    # A shared switch may have landed on the remote alone, or been overtaken there. Only a pull can tell.
    if is_shared(transaction.store) and not pulled and (intent.delivery.publish or not swapped):
        return
    if swapped and Path(intent.root).is_dir():
        _finish(transaction, intent)
    else:
        path.unlink()


def publish(transaction: Transaction, switch: Switch, delivery: Delivery) -> Switch:
    if not delivery.publish:
        return switch
    try:
        transaction.published[switch.target] = announce(transaction, switch.target, delivery).content_hash, delivery
    except ForgeError as error:
        return switch.model_copy(update={"unpublished": error.message})
    return switch.model_copy(update={"published": delivery.publish})


def degrade(transaction: Transaction, target: str, reason: str, withdrawn: str | None) -> None:
    active = transaction.target(target).active.content_hash
    transaction.emit("rollback.failed", target, degraded={"reason": reason, "withdrawn": withdrawn}, **{"from": active})
    # The failure goes on record here even if the remote is what cannot be reached. It is pushed afterwards.
    transaction.land = None
    transaction.commit()


def _finish(transaction: Transaction, intent: Intent) -> Switch:
    switch, root = publish(transaction, intent.switch, intent.delivery), Path(intent.root)
    if switch.affected_sessions:
        reason = withdrawal(switch.target, switch.previous)
        upkeep.withdraw(Workspace(root), switch.affected_sessions, reason, transaction.command.id)
    try:
        new = transaction.revisions.get(switch.content_hash)
        switch = switch.model_copy(update={"files": follow(root, _outgoing(transaction, root, switch), new)})
    except ForgeError as error:
        switch = switch.model_copy(update={"problem": error.message})
    if intent.is_rollback and (failure := switch.unpublished or switch.problem):
        degrade(transaction, switch.target, failure, switch.previous)
    intent_path(transaction.store).unlink()
    return switch


def _outgoing(transaction: Transaction, root: Path, switch: Switch) -> Files:
    """Damage to the version that is being left must not stand in the way of leaving it."""
    with suppress(ForgeError):
        return transaction.revisions.get(switch.previous)
    paths = list(transaction.tree.walk(f"{transaction.revisions.path(switch.previous)}/files"))
    working = read_folder(root, paths)
    return working if content_hash(working) == switch.previous else {}
