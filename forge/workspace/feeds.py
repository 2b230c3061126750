"""Where an application reads a target's active version: a store, an exported folder or a published URL."""

from collections.abc import Callable
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, listing
from forge.protocol.pointer import Pointer, exported_pointer, published_folder, published_pointer
from forge.workspace.config import CONFIG_FILE
from forge.workspace.layout import Workspace, ledger_commit
from forge.workspace.places import Place
lazy from forge.store.active import ActiveVersionStore
lazy from forge.store.content import WorkspaceRevisionStore
lazy from forge.store.repository import Store, storage_errors
lazy from forge.store.tree import Tree

Feed = Callable[[], tuple[Pointer, Files] | None]
"""Gives the verified active version, or None if it is the one that it gave last."""


def open_feed(target: str, source: str | None) -> tuple[Feed, bool]:
    """Also says whether it is on this machine."""
    if source is None:
        return StoreFeed(target, Workspace.open(Path())), True
    place = Place(source)
    for pointer in (published_pointer(target), exported_pointer(target)):
        if place.read(pointer) is not None:
            return _PlaceFeed(target, place, pointer), place.is_local
    folder = Path(place.url.removeprefix("file://"))
    if place.is_local and (folder / CONFIG_FILE).is_file():
        return StoreFeed(target, Workspace(folder)), True
    raise ForgeError(
        Code.VALIDATION,
        f"{place.url} holds no active version of '{target}'.",
        hint=f"Name a workspace, or put one there with `forge publish {target}` or `forge export {target} DIR`.",
    )


class _PlaceFeed:
    def __init__(self, target: str, place: Place, pointer: str) -> None:
        self._target, self._place, self._pointer = target, place, pointer
        self._seen: bytes | None = None

    def __call__(self) -> tuple[Pointer, Files] | None:
        place = self._place
        if (data := place.read(self._pointer)) is None:
            raise ForgeError(Code.STORAGE_ERROR, f"{place.url}/{self._pointer} is gone.")
        if data == self._seen:
            return None
        pointer = Pointer.from_bytes(data, f"{place.url}/{self._pointer}")
        exported = self._pointer == exported_pointer(self._target)
        folder = "" if exported else f"{published_folder(self._target, pointer.content_hash)}/"
        files = pointer.load(lambda path: place.read(folder + path) or b"", place.url)
        self._seen = data
        return pointer, files


class StoreFeed:
    def __init__(self, target: str, workspace: Workspace) -> None:
        if not workspace.store_path.exists():
            raise ForgeError(Code.VALIDATION, f"{workspace.root} has no ledger yet.", hint="Run `forge init`.")
        self._target = target
        self._store = Store(workspace.store_path)
        self._inbox = workspace.inbox(target).url
        self._seen: object = self

    def __call__(self) -> tuple[Pointer, Files] | None:
        if (commit := ledger_commit(self._store)) == self._seen:
            return None
        tree = Tree(self._store, commit)
        release = ActiveVersionStore(tree).get(self._target).active
        with storage_errors(f"read targets/{self._target} in the ledger"):
            files = WorkspaceRevisionStore(tree).get(release["content_hash"])
            pointer = Pointer(target=self._target, files=listing(files), observations=self._inbox, **release)
        self._seen = commit
        return pointer, files
