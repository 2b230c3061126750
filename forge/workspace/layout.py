"""Finds a workspace and its store."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote
lazy import getpass

lazy from pygit2 import Oid

from forge.protocol.errors import Code, ForgeError
from forge.workspace import git
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.places import Place
from forge.workspace.settings import parse_toml
lazy from forge.store.repository import Store

LOCAL_STORE = ".pulsing/store"
LEDGER_REF = "refs/forge/ledger"
CANDIDATE_REFS = "refs/forge/candidates/"


def ledger_commit(store: Store) -> Oid | None:
    """None if there is no ledger yet. A Candidate's ref shows that there was one, which must not pass for empty."""
    if (commit := store.resolve(LEDGER_REF)) or not store.has_refs(CANDIDATE_REFS):
        return commit
    if commit := store.resolve(LEDGER_REF):  # another process has only just made both
        return commit
    raise ForgeError(
        Code.STORAGE_ERROR,
        f"The ledger's ref, {LEDGER_REF}, is missing from {store.path}.",
        hint="Restore it from a backup, or run `forge pull`. Else `git fsck` there lists its last commit as dangling, "
        f"for `git update-ref {LEDGER_REF} COMMIT`.",
    )


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path) -> Workspace | None:
        """The nearest workspace at or above `start`, within its repository."""
        start = start.resolve()
        for folder in (start, *start.parents):
            if (folder / CONFIG_FILE).is_file():
                return cls(folder)
            if git.is_checkout(folder):
                break
        return None

    @classmethod
    def open(cls, start: Path) -> Workspace:
        if workspace := cls.find(start):
            return workspace
        raise ForgeError(
            Code.VALIDATION,
            f"There is no {CONFIG_FILE} in {start.resolve()} or above it.",
            hint="Run `forge init` to make a workspace here, or `forge demo` to see one.",
        )

    def config(self) -> Config:
        return parse_toml(Config, (self.root / CONFIG_FILE).read_bytes(), CONFIG_FILE)

    @cached_property
    def store_path(self) -> Path:
        local = self.root / LOCAL_STORE
        found = git.attempt(self.root, "rev-parse", "--show-prefix", "--git-common-dir")
        if b"not a git repository" in found.stderr:
            return local
        prefix, _, git_dir = git.text(git.output(found)).partition("\n")
        # One repository may hold several workspaces, whose target names must not meet.
        name = f"forge@{quote(os.fsencode(prefix.rstrip('/')), safe='')}" if prefix else "forge"
        inside = (self.root / git_dir).resolve() / name
        # A store from before `git init` stays in use. One that arrived in a commit could say anything.
        if not inside.exists() and local.is_dir() and not git.run(self.root, "ls-files", "--", ".pulsing/store*"):
            return local
        return inside

    @property
    def cache_path(self) -> Path:
        """Beside the store rather than in it, because the gate has a cache and no store."""
        name = "store-cache" if self.store_path == self.root / LOCAL_STORE else "forge-cache"
        return Path(os.environ.get("FORGE_CACHE_DIR") or self.store_path.with_name(name)).resolve()

    def inbox(self, target: str) -> Place:
        """Where applications leave their results."""
        settings = self.config().targets.get(target)
        return Place((settings and settings.observations) or str(self.store_path / "observations"), self.root)

    def identity(self) -> str:
        """Who is acting, for the record. Nothing authenticates it."""

        return os.environ.get("FORGE_ACTOR") or git.answer(self.root, "config", "user.email") or getpass.getuser()
