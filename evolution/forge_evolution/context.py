"""What every command runs in: a workspace, its store, and who is asking with which capabilities."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import new_id
from forge.store.repository import Store
from forge.workspace.layout import Workspace
from forge.workspace.places import Place
from forge_evolution import recovery
from forge_evolution.ledger import Command, Ledger, Transaction


class Capability(StrEnum):
    READ = "ledger.read"
    REGISTER = "target.register"
    CREATE = "candidate.create"
    ARCHIVE = "candidate.archive"
    EVALUATE = "evaluation.run"
    APPROVE = "promotion.approve"
    PROMOTE = "promotion.promote"
    ROLLBACK = "target.rollback"
    OBSERVE = "target.observe"
    PUBLISH = "target.publish"
    SHARE = "ledger.share"


class Context:
    def __init__(
        self,
        folder: str | Path = ".",
        *,
        actor: str | None = None,
        capabilities: Collection[str] | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.folder = Path(folder).resolve()
        self.clock = clock
        self._actor = actor
        # Both lists narrow: neither the caller nor the environment can grant what the other withholds.
        self.capabilities = _granted(capabilities) & _granted(_listed(os.environ.get("FORGE_CAPABILITIES")))

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.open(self.folder)

    def adopt_folder(self) -> Workspace:
        """The workspace that the folder lies in, or else a new one that starts there."""
        self.workspace = Workspace.find(self.folder) or Workspace(self.folder)
        return self.workspace

    @cached_property
    def actor(self) -> str:
        return self._actor or self.workspace.identity()

    @cached_property
    def store(self) -> Store:
        if not self.workspace.store_path.exists():
            raise ForgeError(Code.VALIDATION, "This workspace has no ledger yet.", hint="Run `forge init`.")
        return Store(self.workspace.store_path)

    def require(self, capability: Capability) -> None:
        if capability not in self.capabilities:
            raise ForgeError(
                Code.PERMISSION_DENIED,
                f"This needs the capability '{capability}', which the caller does not have.",
                hint="Ask someone who has it. FORGE_CAPABILITIES lists what this process may do.",
            )

    def ledger(self) -> Ledger:
        """The present state, once anything that a killed command left is put in order."""
        self.require(Capability.READ)
        if recovery.is_due(self.store) and os.access(self.store.path, os.W_OK):
            with self.store.lock():
                recovery.recover(self.store, self.clock())
        return Ledger(self.store, shelf=self.shelf)

    def shelf(self) -> Place | None:
        url = self.workspace.config().artifacts
        return Place(url, self.workspace.root) if url else None

    def command(self, capability: Capability, command_id: str | None, *arguments: object) -> Command:
        self.require(capability)
        return Command(self.actor, capability, digest_of([capability, *arguments]), command_id or new_id())

    @contextmanager
    def transaction(self, command: Command) -> Iterator[Transaction]:
        with self.store.lock():
            recovery.recover(self.store, self.clock())
            yield Transaction(self.store, command, self.clock(), self.shelf)

    @contextmanager
    def sharing_lock(self) -> Iterator[None]:
        """A new clone has no store until it first meets the remote."""
        self.require(Capability.SHARE)
        with Store.create(self.workspace.store_path).lock():
            recovery.recover(self.store, self.clock())
            yield


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


def _granted(names: Collection[str] | None) -> frozenset[Capability]:
    if names is None:
        return frozenset(Capability)
    for name in names:
        if name not in list(Capability):
            raise ForgeError(Code.VALIDATION, f"'{name}' is not a capability.", hint=suggest(name, Capability))
    return frozenset(map(Capability, names))
