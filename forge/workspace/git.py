"""The user's repository, through the git command: libgit2 cannot open every kind that people have."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.workspace.programs import trusted_path

# Hooks export these, and they would point git at another repository than the folder's own.
_REDIRECTIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}
# An agent can write a nested repository's settings, a hooks folder such as .husky, and the files of a bare repository.
_GUARDS = (("core.fsmonitor", "false"), ("core.hooksPath", os.devnull), ("safe.bareRepository", "explicit"))
# The second is for a git that does not know the first.
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_NO_FILTER = (("clean", ""), ("process", ""), ("required", "false"))


def attempt(
    folder: Path, *arguments: str, stdin: bytes = b"", settings: Sequence[tuple[str, str]] = (), nested: bool = False
) -> subprocess.CompletedProcess[bytes]:
    """`settings` may hold credentials, so they travel in the environment and not in the arguments.

    A `nested` repository fetches no missing object, since its settings name the program that would do so.
    """
    _refuse_bare(folder.resolve())
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
    env |= {"LC_ALL": "C", "PATH": trusted_path(folder)} | (_NO_FETCH if nested else {})
    for key, value in (*settings, *_GUARDS):
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value, "GIT_CONFIG_COUNT": str(count + 1)}
    try:
        return subprocess.run(["git", "-C", folder, *arguments], input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise ForgeError(
            Code.STORAGE_ERROR, "There is no git on PATH outside the project.", hint="Install git."
        ) from None


def is_checkout(folder: Path) -> bool:
    """An empty `.git` is not one: it only keeps the name from a sandboxed command."""
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def _refuse_bare(start: Path) -> None:
    """Before 2.38, git has no safe.bareRepository."""
    for folder in (start, *start.parents):
        if is_checkout(folder):
            return
        if os.path.lexists(folder / "HEAD") and any(os.path.exists(folder / name) for name in ("objects", "commondir")):
            hint = "Work in a checkout. If an agent has made this folder look like one of git's, remove the file HEAD."
            raise ForgeError(Code.VALIDATION, f"{folder} is a git directory.", hint=hint)


def run(folder: Path, *arguments: str, stdin: bytes = b"", nested: bool = False) -> bytes:
    return output(attempt(folder, *arguments, stdin=stdin, nested=nested))


def compare(folder: Path, verb: str, *arguments: str) -> bytes:
    """`diff` or `status`. It enters no submodule and runs no filter but LFS, since those may run an agent's code."""
    keys = answer(folder, "config", "-z", "--name-only", "--get-regexp", r"^filter\.").split("\0")[:-1]
    filters = {key.rpartition(".")[0] for key in keys} - {"filter.lfs"}
    settings = [(f"{name}.{key}", value) for name in filters for key, value in _NO_FILTER]
    return output(attempt(folder, verb, "--ignore-submodules=dirty", *arguments, settings=settings))


def answer(folder: Path, *arguments: str) -> str:
    """What git prints, or nothing if it has no answer."""
    result = attempt(folder, *arguments)
    return "" if result.returncode else text(result.stdout)


def log(folder: Path, field: str, span: Sequence[str], paths: Sequence[str]) -> str:
    """A line for each commit. With `log.showSignature` set, git would mix its checks in among them."""
    return answer(folder, "log", "--no-show-signature", f"--format={field}", *span, "--", *paths)


def output(result: subprocess.CompletedProcess[bytes]) -> bytes:
    if result.returncode:
        raise ForgeError(Code.STORAGE_ERROR, f"git failed: {os.fsdecode(result.stderr).strip()}", origin="git")
    return result.stdout


def text(data: bytes) -> str:
    return os.fsdecode(data).removesuffix("\n")
