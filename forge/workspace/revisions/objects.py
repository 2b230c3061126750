"""The store's objects during one operation: written as one pack, and read in bounded memory."""

import os
import subprocess
from collections import OrderedDict
from collections.abc import Iterator

import pygit2
from blake3 import blake3

from forge.protocol.errors import Code, ForgeError
from forge.store.pack import PackWriter
from forge.store.repository import Store
from forge.workspace.programs import trusted_environment
lazy from forge.workspace.revisions.manifest import Entry

STREAMED_BYTES = 8 * 2**20
CHUNK_BYTES = 2**20
_LISTINGS_BYTES = 24 * 2**20

_SETTINGS = (
    # Git streams a large blob only if it is no delta, and would otherwise map whole packs.
    f"core.bigFileThreshold={STREAMED_BYTES // 2}",
    "core.packedGitWindowSize=8m",
    "core.packedGitLimit=32m",
    "core.deltaBaseCacheLimit=32m",
    "pack.windowMemory=16m",
    "pack.deltaCacheSize=16m",
    "core.fsync=all",
)


class Listings:
    """The manifests and trees that this process wrote last, which its next checkpoint starts from."""

    def __init__(self) -> None:
        self.by_id: OrderedDict[bytes, bytes] = OrderedDict()
        self._bytes = 0

    def keep(self, oid: bytes, data: bytes) -> None:
        self._bytes += len(data) - len(self.by_id.pop(oid, b""))
        self.by_id[oid] = data
        while self._bytes > _LISTINGS_BYTES:
            self._bytes -= len(self.by_id.popitem(last=False)[1])


class Objects:
    def __init__(self, store: Store, listings: Listings) -> None:
        self.store = store
        self._listings = listings
        self.folder = store.path / "objects" / "pack"
        # Asked directly, because the whole database lists its folder again after every miss.
        packs = pygit2.OdbBackendPack(str(store.path / "objects"))
        self.pack = PackWriter(self.folder, lambda oid: packs.exists(pygit2.Oid(raw=oid)))

    def add_listing(self, kind: int, data: bytes) -> bytes:
        oid = self.pack.add(kind, data, is_hashes=True)
        self._listings.keep(oid, data)
        return oid

    def read(self, oid: bytes, what: bytes) -> bytes:
        if (data := self._listings.by_id.get(oid)) is not None:
            return data
        try:
            return self.store.git.odb.read(pygit2.Oid(raw=oid))[1]
        except pygit2.GitError, OSError, KeyError, ValueError:
            raise damaged(what) from None

    def is_whole(self, oid: bytes) -> bool:
        try:
            self.read(oid, b"")
        except ForgeError:
            return False
        return True

    def chunks(self, entry: Entry, path: bytes) -> Iterator[bytes]:
        """A file's bytes. They are verified only once the last has been taken."""
        hasher = blake3()
        for chunk in self._stream(entry.oid) if entry.size > STREAMED_BYTES else [self.read(entry.oid, path)]:
            hasher.update(chunk)
            yield chunk
        if hasher.digest() != entry.hash:
            raise damaged(path)

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self._start(*arguments) as process:
            output, errors = process.communicate(stdin)
        if process.returncode:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"git {arguments[0]} failed in {self.store.path}: {os.fsdecode(errors).strip()}",
                hint="Check that its disk has room, and run `forge verify`.",
                origin="git",
            )
        return output

    def _stream(self, oid: bytes) -> Iterator[bytes]:
        # libgit2 loads a packed blob whole.
        with self._start("cat-file", "blob", oid.hex()) as process:
            while process.stdout and (chunk := process.stdout.read(CHUNK_BYTES)):
                yield chunk

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        # Neither the caller's environment nor the user's settings have a say in the store.
        env = {name: value for name, value in trusted_environment().items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(self.store.path)}
        command = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=self.store.path)


def damaged(what: bytes) -> ForgeError:
    return ForgeError(
        Code.STORAGE_ERROR,
        f"{os.fsdecode(what)} is missing from the store or does not match its hash.",
        hint="Run `forge verify` to list the damage. Other revisions and other paths may be whole.",
    )
