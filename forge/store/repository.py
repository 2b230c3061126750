"""Forge's own bare git repository: immutable objects, published by swapping one ref."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path

import pygit2
from pygit2 import Oid
from pygit2.enums import ObjectType, RepositoryOpenFlag

from forge.protocol.errors import Code, ForgeError
from forge.store.disk import locked, sync_folder

RESTORE_HINT = "Run `forge verify` to list the damage, and restore the store from a backup or a clone."


@contextmanager
def storage_errors(doing: str, hint: str = RESTORE_HINT) -> Iterator[None]:
    # pygit2 spreads libgit2's failures over all of these.
    try:
        yield
    except (pygit2.GitError, OSError, KeyError, ValueError) as error:
        raise ForgeError(Code.STORAGE_ERROR, f"Could not {doing}: {error}", hint=hint) from None


def writing() -> AbstractContextManager[None]:
    return storage_errors("write to the store", "Check that its disk has room and that you may write to it.")


class Store:
    def __init__(self, path: Path) -> None:
        # Without this libgit2 syncs nothing, and a ref could outlive the objects that it names.
        pygit2.settings.enable_fsync_gitdir(True)
        self.path = path
        with storage_errors(f"open the store at {path}"):
            self.git = pygit2.Repository(path, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)

    @classmethod
    def create(cls, path: Path) -> Store:
        """Opens the store, making it first if need be. A store appears whole or not at all."""
        if not path.exists():
            pygit2.settings.enable_fsync_gitdir(True)
            with writing():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent, prefix="store.") as scratch:
                    pygit2.init_repository(Path(scratch, "new"), bare=True)
                    # Inside a checkout, this keeps it from `git add` and `git clean`.
                    Path(scratch, "new", ".gitignore").write_text("*\n")
                    try:
                        Path(scratch, "new").rename(path)
                    except OSError:
                        if not path.exists():
                            raise
                sync_folder(path.parent)
        return cls(path)

    def lock(self, name: str = "write", *, wait: bool = True) -> AbstractContextManager[bool]:
        return locked(self.path / "locks" / name, wait=wait)

    def holds(self, data: bytes) -> bool:
        return pygit2.hash(data) in self.git

    def resolve(self, ref: str) -> Oid | None:
        with storage_errors(f"read {ref}"):
            found = self.git.references.get(ref)
            return found.peel(ObjectType.COMMIT).id if found else None

    def has_refs(self, prefix: str) -> bool:
        with storage_errors("list the refs"):
            return any(ref.startswith(prefix) for ref in self.git.references)

    def blob(self, data: bytes) -> Oid:
        with writing():
            return self.git.create_blob(data)

    def commit(self, tree: Oid, parent: Oid | None, message: str, when: datetime) -> Oid:
        author = pygit2.Signature("Forge", "forge@localhost", int(when.timestamp()), 0)
        with writing():
            return self.git.create_commit(None, author, author, message, tree, [parent] if parent else [])

    def history(self, commit: Oid | None) -> Iterator[Oid]:
        while commit:
            yield commit
            with storage_errors(f"read commit {commit}"):
                commit = next(iter(self.git[commit].peel(pygit2.Commit).parent_ids), None)

    def swap(self, ref: str, expected: Oid | None, new: Oid) -> None:
        """Moves `ref` if it is still at `expected`. The caller holds `lock()`."""
        with writing():
            # Every writer holds the flock, so git's own lock file can only be a killed writer's.
            (self.path / f"{ref}.lock").unlink(missing_ok=True)
            with self.git.transaction() as transaction:
                transaction.lock_ref(ref)
                if self.resolve(ref) != expected:
                    raise ForgeError(
                        Code.CONFLICT, f"{ref} moved while this command ran.", hint="Run it again.", retryable=True
                    )
                transaction.set_target(ref, new)
