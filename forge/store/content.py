"""Content kept under its BLAKE3 hash, and checked against it on every read."""

import json
from collections.abc import Callable
from typing import Protocol

import pygit2
from pygit2.enums import FileMode

from forge.protocol.canonical import canonical, digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, is_confined, manifest
from forge.protocol.records import Record
from forge.store.repository import RESTORE_HINT
from forge.store.tree import Entry, Shards, Tree

LARGE_BYTES = 64 * 1024


class Artifact(Record):
    hash: str
    size: int
    media_type: str

    @classmethod
    def of(cls, data: bytes, media_type: str) -> Artifact:
        return cls(hash=digest(data), size=len(data), media_type=media_type)


class Shelf(Protocol):
    """Room for large artifacts outside the store."""

    url: str

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, data: bytes) -> None: ...


class ArtifactStore(Shards):
    """A shelved artifact leaves a stub under its hash. The caller says where the shelf is, never the tree."""

    def __init__(self, tree: Tree, shelf: Callable[[], Shelf | None] = lambda: None) -> None:
        super().__init__(tree, "artifacts")
        self._shelf = shelf

    def put(self, data: bytes, media_type: str = "application/json") -> Artifact:
        artifact = Artifact.of(data, media_type)
        if self.tree.entry(self.path(artifact.hash)) is None:
            self.tree.put(self.path(artifact.hash), data)
        return artifact

    def put_large(self, data: bytes, media_type: str) -> Artifact:
        if len(data) < LARGE_BYTES or (shelf := self._shelf()) is None:
            return self.put(data, media_type)
        artifact = Artifact.of(data, media_type)
        shelf.write(self.path(artifact.hash), data)
        self.tree.put(self.path(artifact.hash), _stub(artifact.hash))
        return artifact

    def is_shelved(self, key: str) -> bool:
        entry = self.tree.entry(self.path(key))
        return entry is not None and entry.oid == pygit2.hash(_stub(key))

    def get(self, key: str) -> bytes:
        data = self.tree.read(self.path(key))
        if data == _stub(key):
            return self._unshelve(key)
        if data is None or digest(data) != key:
            raise _damaged(self.path(key), data)
        return data

    def _unshelve(self, key: str) -> bytes:
        shelf = self._shelf()
        data = shelf.read(self.path(key)) if shelf else None
        if data is None or digest(data) != key:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"{self.path(key)} {'is missing from' if data is None else 'does not match its hash at'} "
                f"{shelf.url if shelf else 'the store, which kept it outside'}.",
                hint="`artifacts` in .pulsing/forge.toml must name the URL that holds it, unchanged.",
            )
        return data


def _stub(key: str) -> bytes:
    return canonical({"format": 1, "shelved": key})


class WorkspaceRevisionStore(Shards):
    """Sets of files, each as `files/` beside the `manifest.json` whose hash names it."""

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree, "revisions")

    def put(self, files: Files) -> str:
        listing = manifest(files)
        key = digest(listing)
        if self.tree.entry(self.path(key)) is None:
            self.tree.put(f"{self.path(key)}/manifest.json", listing)
            for path, file in files.items():
                self.tree.put(f"{self.path(key)}/files/{path}", file.data, executable=file.executable)
        return key

    def get(self, key: str) -> Files:
        listing = self.tree.read(f"{self.path(key)}/manifest.json")
        if listing is None or digest(listing) != key:
            raise _damaged(f"{self.path(key)}/manifest.json", listing)
        folder = f"{self.path(key)}/files"
        files = {path: self._file(f"{folder}/{path}") for path in self.tree.walk(folder)}
        # A ledger may come from someone else, so even a path that matches its manifest is checked.
        if manifest(files) != listing or not all(map(is_confined, files)):
            raise _damaged(f"{folder}/{_odd_one_out(files, listing)}", b"")
        return files

    def files_entry(self, key: str) -> Entry:
        entry = self.tree.entry(f"{self.path(key)}/files")
        if entry is None:
            raise _damaged(f"{self.path(key)}/files", None)
        return entry

    def _file(self, path: str) -> File:
        entry = self.tree.entry(path)
        return File(self.tree.read(path) or b"", entry is not None and entry.mode == FileMode.BLOB_EXECUTABLE)


def _odd_one_out(files: Files, listing: bytes) -> str:
    listed, found = json.loads(listing)["files"], json.loads(manifest(files))["files"]
    odd = (path for path in sorted(listed | found) if listed.get(path) != found.get(path) or not is_confined(path))
    return str(next(odd, ""))


def _damaged(path: str, found: bytes | None) -> ForgeError:
    how = "is missing" if found is None else "does not match its hash"
    return ForgeError(Code.STORAGE_ERROR, f"{path} in the ledger {how}.", hint=RESTORE_HINT, details={"path": path})
