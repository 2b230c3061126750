"""What a user's sandboxed code is given: an interpreter, a folder, and the variables that it was granted."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.sandbox import Profile, python_paths
from forge.workers.worker import PACKAGE

# A shorter value, such as "1" or "eu", is no secret and would blot out ordinary text.
SHORTEST_SECRET = 8
_VENDORS_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


def interpreter(root: Path, named: str | None) -> Path:
    return root / Path(named).expanduser() if named else Path(sys.executable)


def code_profile(folder: Path, python: Path, hidden: Sequence[Path], memory_mb: int) -> Profile:
    """Reads only `folder` and the interpreter's libraries, and has no network."""
    libraries = python_paths(None if python == Path(sys.executable) else python)
    return Profile(cwd=folder, readable=(folder, PACKAGE, *libraries), hidden=tuple(hidden), memory_mb=memory_mb)


def granted(
    names: Sequence[str],
    keys: Collection[str | None],
    place: str,
    instead: str,
    environ: Mapping[str, str] = os.environ,
) -> dict[str, str]:
    """The values of `names`, none of which may be among `keys`, or be Forge's own. `instead` is the cure for that."""
    for name in names:
        if name in keys or name in _VENDORS_KEYS or name.startswith("FORGE_"):
            raise ForgeError(Code.VALIDATION, f"{place} names {name}, which stays with the controller.", hint=instead)
        if name not in environ:
            hint = "Set it, or remove it from the list."
            raise ForgeError(Code.VALIDATION, f"{place} names {name}, which is not set.", hint=hint)
    return {name: environ[name] for name in names}


def blotted(text: str, variables: Mapping[str, str]) -> str:
    for name, value in variables.items():
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, f"[{name}]")
    return text
