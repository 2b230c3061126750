"""The ledger's branch on a git remote, reached with the user's own remotes and credentials."""

import json
import os
import re
from pathlib import Path
from subprocess import CompletedProcess

from pygit2 import Oid

from forge.protocol.canonical import canonical
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.store.disk import replace_file
from forge.store.repository import Store, storage_errors
from forge.workspace import git
from forge.workspace.layout import Workspace

FORMAT = 1
SHARED_REF = "refs/forge/shared"
"""The remote's ledger when it was last seen. Whatever it holds later must extend that."""
_INCOMING_REF = "refs/forge/incoming"

# Git runs in the store, so that it moves no ref of the user's, with those of the user's settings that reach a remote.
_TRANSPORT = r"^((url|http|credential|ssh|protocol)\.|core\.(sshcommand|askpass|gitproxy)$)"
_OWN_SETTINGS = (("transfer.fsckObjects", "true"), ("core.fsync", "committed,reference"), ("fetch.unpackLimit", "1"))


class LostRace(ForgeError):
    def __init__(self, remote: str) -> None:
        message = f"Others keep writing to the ledger on {remote}."
        super().__init__(Code.CONFLICT, message, hint="Run it again.", retryable=True)


class Remote:
    def __init__(self, workspace: Workspace, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._root = workspace.root
        self._top = Path(git.answer(self._root, "rev-parse", "--show-toplevel") or self._root)
        # One repository may hold several workspaces.
        folder = re.sub(r"[^\w-]+", "-", self._root.relative_to(self._top).as_posix().removeprefix("."))
        self.branch = f"forge/ledger-{folder}" if folder else "forge/ledger"

    @classmethod
    def of(cls, workspace: Workspace, store: Store) -> Remote | None:
        """The remote that this ledger is shared through, if it is."""
        if not is_shared(store):
            return None
        with storage_errors(f"read {_settings_path(store)}", "Remove that file, and run `forge pull`."):
            settings = json.loads(_settings_path(store).read_bytes())
            require_format(str(_settings_path(store)), settings["format"], FORMAT)
            return cls(workspace, store, settings["remote"])

    def exists(self) -> bool:
        return bool(self._url())

    def fetch(self, *, shallow: bool = False) -> Oid | None:
        """The caller holds the store's lock."""
        (self.store.path / f"{_INCOMING_REF}.lock").unlink(missing_ok=True)
        options = ["--no-tags", "--no-auto-gc", "--no-recurse-submodules", *["--depth=1"] * shallow]
        done = self._git("fetch", options, self._url(), f"+refs/heads/{self.branch}:{_INCOMING_REF}")
        if b"couldn't find remote ref" in done.stderr:
            return None
        if done.returncode:
            raise self._failure("fetch from", done)
        return self.store.resolve(_INCOMING_REF)

    def push(self, commit: Oid) -> None:
        """Never forced: the fast-forward is the team's compare-and-swap."""
        done = self._git("push", ["--porcelain"], self._url("--push"), f"{commit}:refs/heads/{self.branch}")
        if done.returncode:
            # Hosts word a lost race in many ways, so it is told from a refusal by where the branch now stands.
            now = self.fetch()
            if now is None or now == self.store.resolve(SHARED_REF):
                raise self._failure("push to", done)
            if now != commit and not self.store.git.descendant_of(now, commit):
                raise LostRace(self.name)
        self.remember(commit)

    def remember(self, commit: Oid) -> None:
        settings = canonical({"format": FORMAT, "remote": self.name})
        if not is_shared(self.store) or _settings_path(self.store).read_bytes() != settings:
            replace_file(_settings_path(self.store), settings)
        self.store.swap(SHARED_REF, self.store.resolve(SHARED_REF), commit)

    def _url(self, *options: str) -> str:
        if url := git.answer(self._root, "remote", "get-url", *options, "--", self.name):
            return url
        return self.name if re.search("[:/]", self.name) else ""

    def _git(self, verb: str, options: list[str], url: str, refspec: str) -> CompletedProcess[bytes]:
        if not url:
            hint = f"Add it (git remote add {self.name} URL), or name another remote."
            raise ForgeError(Code.VALIDATION, f"This repository has no remote '{self.name}'.", hint=hint)
        found = git.answer(self._root, "config", "--local", "--includes", "-z", "--get-regexp", _TRANSPORT)
        entries = (entry.partition("\n") for entry in found.split("\0")[:-1])
        settings = [*((key, value if given else "true") for key, given, value in entries), *_OWN_SETTINGS]
        return git.attempt(
            self._top, f"--git-dir={self.store.path}", verb, *options, "--", url, refspec, settings=settings
        )

    def _failure(self, doing: str, done: CompletedProcess[bytes]) -> ForgeError:
        refusals = [line for line in done.stdout.splitlines() if line.startswith(b"!")]
        said = " ".join(os.fsdecode(b" ".join([*refusals, done.stderr])).split())
        return ForgeError(
            Code.STORAGE_ERROR,
            re.sub(r"(?<=://)[^/@\s]+@", "", f"Could not {doing} {self.branch} on {self.name}: {said}"),
            hint="Check the network, and your access to that branch.",
            origin="git",
            retryable=True,
        )


def is_shared(store: Store) -> bool:
    return _settings_path(store).exists()


def _settings_path(store: Store) -> Path:
    return store.path / "sharing.json"
