"""The user's repository, through the git command: libgit2 cannot open every kind that people have."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.workspace.programs import trusted_path

# Hooks export these, and they would point git at another repository than the folder's own.
_REDIRECTIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}


def attempt(
    folder: Path, *arguments: str, stdin: bytes = b"", settings: Sequence[tuple[str, str]] = ()
) -> subprocess.CompletedProcess[bytes]:
    """`settings` may hold credentials, so they travel in the environment and not in the arguments."""
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
    env |= {"LC_ALL": "C", "PATH": trusted_path(folder)}
    for key, value in settings:
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value, "GIT_CONFIG_COUNT": str(count + 1)}
    try:
        return subprocess.run(["git", "-C", folder, *arguments], input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise ForgeError(
            Code.STORAGE_ERROR, "There is no git on PATH outside the project.", hint="Install git."
        ) from None


def run(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return output(attempt(folder, *arguments, stdin=stdin))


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
