"""A working tree beside its base commit. Only a target's own files are ever taken from the working tree."""

import os
import posixpath
from collections.abc import Sequence
from functools import cached_property

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, changed_paths, covers
from forge.workspace import git
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.layout import Workspace
from forge.workspace.settings import parse_toml
from forge.workspace.sources import commit_files, resolve_commit, working_files
from forge_evolution.judge import SETTINGS_FILE, Judge


class Change:
    def __init__(self, workspace: Workspace, base: str) -> None:
        self.workspace = workspace
        self.commit = resolve_commit(workspace.root, base)
        self.before = commit_files(workspace.root, self.commit)
        file = self.before([CONFIG_FILE]).get(CONFIG_FILE)
        self.config = parse_toml(Config, file.data, f"{CONFIG_FILE} in {base}") if file else Config()
        self.new_config = workspace.config()

    def after(self, patterns: Sequence[str]) -> Files:
        """A file that git has only checked out with other line endings is the base's file."""
        files = dict(working_files(self.workspace)(patterns))
        if suspects := [path for path, file in files.items() if b"\r\n" in file.data and path not in self._edited]:
            for path, old in self.before(suspects).items():
                if path in files and old.data == files[path].data.replace(b"\r\n", b"\n"):
                    files[path] = files[path]._replace(data=old.data)
        return files

    @cached_property
    def _edited(self) -> set[str]:
        listed = git.compare(
            self.workspace.root, "diff", "--name-only", "--relative", "--no-renames", "-z", self.commit, "--"
        )
        return set(os.fsdecode(listed).split("\0")[:-1])

    def successor(self, name: str) -> str | None:
        """What a target of the base is called in the change. One that goes while another comes may be renamed."""
        if name in self.new_config.targets:
            return name
        added = {key: target for key, target in self.new_config.targets.items() if key not in self.config.targets}
        heirs = [key for key, target in added.items() if target.suite == self.config.target(name).suite] or list(added)
        if len(heirs) > 1:
            message = f"This change removes '{name}' and adds {', '.join(heirs)}, so it is unclear what replaces it."
            raise ForgeError(Code.VALIDATION, message, hint="Make those separate changes.")
        return next(iter(heirs), None)

    def versions(self, name: str) -> tuple[Files, Files]:
        """A target's files in the base and in the change, which may have moved them."""
        old_paths = self.config.target(name).paths
        paths = self.new_config.target(heir).paths if (heir := self.successor(name)) else old_paths
        old, new = self.before(old_paths), self.after(paths)
        if paths != old_paths:
            left = {path: file for path, file in self.after(old_paths).items() if path not in new}
            if edited := [path for path, file in left.items() if old.get(path) != file]:
                message = f"This change edits {edited[0]}, and also takes it out of the target '{name}'."
                raise ForgeError(Code.VALIDATION, message, hint="Make those two separate changes.")
        return old, new

    def delivery_changes(self, name: str, heir: str) -> list[str]:
        old, new = self.config.target(name), self.new_config.target(heir)
        keys = [key for key in ("publish", "observations") if getattr(old, key) != getattr(new, key)]
        return keys + ["artifacts"] * (self.config.artifacts != self.new_config.artifacts)

    def require_untouched(self, judge: Judge) -> None:
        """Some things that a run reads are not frozen, so they would come from the change."""
        suite, root = judge.suite, self.workspace.root
        if recording := next((p.recording for p in judge.providers.values() if p.record), None):
            message = f"A provider is still recording {recording}, so the change could supply its own replies."
            raise ForgeError(Code.VALIDATION, message, hint="Remove `record` from it in a change of its own.")
        pythons = (suite.runner.python, suite.scorer_python, *(p.python for p in judge.providers.values()))
        environments = [posixpath.dirname(posixpath.dirname(p)) or p for p in pythons if p]
        live = [os.path.relpath(root / path, root) for path in (*suite.runner.read_only, *environments)]
        for path in sorted(self._edited) if live else ():
            reached = "." in live or covers(live, path) or any(place.startswith(f"{path}/") for place in live)
            if reached and not covers(judge.target.paths, path):
                raise ForgeError(
                    Code.VALIDATION,
                    f"This change edits {path}, which the suite of '{judge.name}' reads without freezing it.",
                    hint="Make that a change of its own, or list it under runner.files instead.",
                )


def judge_changes(old: Judge | None, new: Judge) -> list[str]:
    paths = changed_paths(old.files if old else {}, new.files)
    return [CONFIG_FILE if path == SETTINGS_FILE else path for path in paths]


def under_old_name(old: Files, new: Files) -> Files:
    """The base's suite knows a renamed file by its old name. Another suffix makes it another kind of file."""
    if len(old) == len(new) == 1 and posixpath.splitext(min(old))[1] == posixpath.splitext(min(new))[1]:
        return {min(old): new[min(new)]}
    return new
