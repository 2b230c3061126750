"""A git tree addressed by path, with edits that cost only the folders they touch."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pygit2
from pygit2 import Oid
from pygit2.enums import FileMode

from forge.store.repository import Store, storage_errors, writing


class Entry(NamedTuple):
    oid: Oid
    mode: int = FileMode.BLOB


class Tree:
    """Nothing that is put here is published until a ref names a commit of what `write` returns."""

    def __init__(self, store: Store, oid: Oid | None = None, place: str = "") -> None:
        self.store = store
        self._place = place
        self._edits: dict[str, Entry | Tree] = {}
        self._opened: dict[str, Tree] = {}
        with storage_errors(f"read {place or 'the root folder'} in the store"):
            self._base = store.git[oid].peel(pygit2.Tree) if oid else None

    def entry(self, path: str) -> Entry | None:
        parent, _, name = path.rpartition("/")
        folder = self._folder(parent)
        found = folder._child(name) if folder else None
        return Entry(found.write(), FileMode.TREE) if isinstance(found, Tree) else found

    def read(self, path: str) -> bytes | None:
        entry = self.entry(path)
        if entry is None:
            return None
        with storage_errors(f"read {self._place}{path} in the store"):
            return self.store.git[entry.oid].peel(pygit2.Blob).data

    def read_unchecked(self, path: str) -> bytes | None:
        """For a caller that checks a stronger hash itself. Git's own check is four fifths of the cost of a read."""
        if entry := self.entry(path):
            for backend in self.store.git.odb.backends:
                with suppress(pygit2.GitError, OSError, KeyError, ValueError):
                    if backend.exists(entry.oid):
                        return backend.read(entry.oid)[1]
        # It is damaged, or has just been packed.
        return self.read(path)

    def names(self, path: str = "") -> list[str]:
        folder = self._folder(path)
        if folder is None:
            return []
        return sorted({str(item.name) for item in folder._base or ()} | folder._edits.keys())

    def walk(self, path: str) -> Iterator[str]:
        """The paths of all files below the folder `path`, relative to it."""
        for name in self.names(path):
            if self._folder(f"{path}/{name}"):
                yield from (f"{name}/{rest}" for rest in self.walk(f"{path}/{name}"))
            else:
                yield name

    def put(self, path: str, data: bytes, *, executable: bool = False) -> None:
        self.link(path, Entry(self.store.blob(data), FileMode.BLOB_EXECUTABLE if executable else FileMode.BLOB))

    def link(self, path: str, entry: Entry) -> None:
        name, _, rest = path.partition("/")
        if not rest:
            self._edits[name] = entry
            self._opened.pop(name, None)
            return
        folder = self._folder(name) or Tree(self.store, place=f"{self._place}{name}/")
        folder.link(rest, entry)
        self._edits[name] = folder

    def write(self) -> Oid:
        git = self.store.git
        with writing():
            builder = git.TreeBuilder(self._base) if self._base is not None else git.TreeBuilder()
            for name, edit in self._edits.items():
                entry = Entry(edit.write(), FileMode.TREE) if isinstance(edit, Tree) else edit
                builder.insert(name, entry.oid, entry.mode)
            return builder.write()

    def _child(self, name: str) -> Entry | Tree | None:
        if name in self._edits:
            return self._edits[name]
        if self._base is None or name not in self._base:
            return None
        item = self._base[name]
        return Entry(item.id, item.filemode)

    def _folder(self, path: str) -> Tree | None:
        folder = self
        for name in filter(None, path.split("/")):
            child = folder._child(name)
            if isinstance(child, Entry) and child.mode == FileMode.TREE:
                if name not in folder._opened:
                    folder._opened[name] = Tree(self.store, child.oid, f"{folder._place}{name}/")
                child = folder._opened[name]
            if not isinstance(child, Tree):
                return None
            folder = child
        return folder


class Shards:
    """A folder of hex names, split by their first two digits so that no write rewrites a long list."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree = tree
        self.folder = folder

    def path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}"

    def keys(self, prefix: str = "") -> list[str]:
        return [
            key
            for shard in self.tree.names(self.folder)
            if shard.startswith(prefix[:2])
            for key in self.tree.names(f"{self.folder}/{shard}")
            if key.startswith(prefix)
        ]

    def adopt(self, other: Shards, key: str) -> None:
        """Takes what another tree of the same store holds under `key`, without reading it."""
        if entry := other.tree.entry(other.path(key)):
            self.tree.link(self.path(key), entry)
