"""Where a workspace keeps its revisions, and what it takes from the repository around it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from pydantic import Field

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Settings
from forge.workspace import git, layout
from forge.workspace.config import CONFIG_FILE
from forge.workspace.revisions.ignore import GIT, Source
from forge.workspace.revisions.reading import identity
from forge.workspace.settings import parse_toml

SETTINGS_FILE = ".pulsing/revisions.toml"
_MAIN = "main"


class RevisionSettings(Settings):
    """In a file of their own, so that a broken forge.toml cannot stop the restore that would mend it."""

    max_file_mb: float = Field(default=4096, gt=0, le=2**30)
    """A larger file is left out of a revision."""
    keep_last: int = Field(default=100, ge=1)
    """`forge gc` keeps this many of the revisions last used."""
    keep_days: float = Field(default=30, ge=0, le=36500)
    """It also keeps each that was used this recently."""


class Tracked(NamedTuple):
    index_stamp: int
    text: bytes
    """As a TRACKED source has it."""


@dataclass(frozen=True)
class Site:
    root: Path
    store: Path
    lane: str
    """The worktrees of a repository share a store, and each has a history of its own."""
    rule_files: tuple[tuple[Path, bytes], ...]
    """Git's ignore files outside the workspace, weakest first, each with the way from its folder to the workspace."""
    private: frozenset[bytes]
    """Git directories inside the workspace, which need not be named `.git`."""
    index: Path | None = None

    @classmethod
    def of(cls, root: Path) -> Site:
        if not root.is_dir():
            raise ForgeError(Code.VALIDATION, f"{root} is not a folder.", hint="Name the workspace's folder.")
        root = root.resolve()
        if git.answer(root, "rev-parse", "--is-inside-git-dir") == "true":
            raise ForgeError(Code.VALIDATION, f"{root} is inside a git directory.", hint="Work in a checkout.")
        store = layout.Workspace(root).store_path
        default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
        personal = git.answer(root, "config", "--path", "core.excludesFile") or default
        if not (found := git.answer(root, "rev-parse", "--absolute-git-dir", "--git-common-dir", "--show-cdup")):
            return cls(root, store, _MAIN, ((root / personal, b""),), frozenset())
        own, common, top = ((root / line).resolve() for line in found.split("\n")[-3:])
        above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
        files = [(top / personal, top), (common / "info" / "exclude", top), *((up / ".gitignore", up) for up in above)]
        return cls(
            root,
            store,
            _MAIN if own == common else f"worktree-{digest(os.fsencode(own.name))[:16]}",
            tuple((file, b"" if base == root else bytes(root.relative_to(base)) + b"/") for file, base in files),
            frozenset(bytes(folder.relative_to(root)) for folder in (own, common) if folder.is_relative_to(root)),
            own / "index",
        )

    def tracked(self, known: Tracked | None = None) -> Tracked:
        """`known` serves for as long as git's index is the same. The caller drops it when the rules change."""
        if not (self.index and self.index.exists()):
            return Tracked(0, b"")
        stamp = hash(identity(self.index.stat()))
        if known and known.index_stamp == stamp:
            return known
        # A broken index must not stop a restore. What it would have listed is then ignored, and so left alone.
        found = git.attempt(self.root, "ls-files", "-zci", "--exclude-standard").stdout
        return Tracked(stamp, " ".join(map(quote_from_bytes, found.split(b"\0")[:-1])).encode())

    def outer_rules(self) -> tuple[Source, ...]:
        return tuple(Source(GIT, prefix, text) for file, prefix in self.rule_files if (text := read_rules(file)))

    def settings(self) -> RevisionSettings:
        file = self.root / SETTINGS_FILE
        return parse_toml(RevisionSettings, file.read_bytes(), SETTINGS_FILE) if file.is_file() else RevisionSettings()


def read_rules(file: Path) -> bytes:
    return file.read_bytes() if os.path.isfile(file) and os.access(file, os.R_OK) else b""


def find_root(start: Path) -> Path:
    """The nearest folder at or above `start` that is a workspace, else the checkout's top, else `start`."""
    start = start.resolve()
    below: list[Path] = []
    for folder in (start, *start.parents):
        if git.is_checkout(folder) or any((folder / mark).exists() for mark in (CONFIG_FILE, layout.LOCAL_STORE)):
            # A workspace whose .pulsing was deleted is still known by its store, and is the one to restore.
            return next((one for one in below if layout.Workspace(one).store_path.exists()), folder)
        below.append(folder)
    return start
