"""Which version of each target is active, for readers that do not have the controller."""

import json
from typing import Any, NamedTuple

from forge.protocol.errors import Code, ForgeError, suggest
from forge.store.events import EventStore
from forge.store.repository import storage_errors
from forge.store.tree import Tree


class Releases(NamedTuple):
    active: dict[str, Any]
    withdrawn: frozenset[str]
    """The content hashes that a rollback took back, and that have not been released again."""


class ActiveVersionStore:
    """One commit of the ledger. Only the controller writes it, by swapping the ref."""

    def __init__(self, tree: Tree) -> None:
        EventStore(tree)  # Refuses a ledger of another format.
        self._tree = tree

    def targets(self) -> list[str]:
        return self._tree.names("targets")

    def get(self, target: str) -> Releases:
        if (data := self._tree.read(f"targets/{target}")) is None:
            raise ForgeError(
                Code.VALIDATION, f"No target '{target}' is registered.", hint=suggest(target, self.targets())
            )
        with storage_errors(f"read targets/{target} in the ledger"):
            state = json.loads(data)
            released = {release["content_hash"] for release in state["releases"]}
            return Releases(state["releases"][-1], frozenset(state.get("withdrawn", ())) - released)
