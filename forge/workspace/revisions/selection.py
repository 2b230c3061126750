"""The part of a workspace that a command was asked about."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import is_confined
from forge.workspace.revisions.manifest import Entry, read_folder
from forge.workspace.revisions.objects import Objects

Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


class Selection:
    """Paths are literal, and a folder stands for all below it. None at all means everything."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._folders = tuple(os.fsencode(path) + b"/" for path in paths) or (b"",)

    def covers(self, path: bytes) -> bool:
        return (path + b"/").startswith(self._folders)

    def leads_to(self, path: bytes, entry: Entry | None) -> bool:
        """Whether `entry`, found at `path`, is selected or could hold something that is."""
        if entry is None:
            return False
        return self.covers(path) or (entry.is_folder and any(one.startswith(path + b"/") for one in self._folders))


def relative_paths(root: Path, paths: Paths) -> list[str]:
    """Takes paths that are absolute or relative to `root`."""
    found = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        whole = Path(posixpath.normpath(root / path))
        # The workspace may be reached through a link, but no link inside it is followed.
        top = next(
            (up for up in (*reversed(whole.parents), whole) if "\0" not in str(up) and up.resolve() == root), None
        )
        relative = whole.relative_to(top).as_posix() if top and os.fspath(path) else ""
        if relative != "." and not is_confined(relative):
            raise ForgeError(
                Code.VALIDATION,
                f"'{os.fspath(path)}' is not a path among the files of {root}.",
                hint="Name a file or a folder inside the workspace, and not in .git.",
            )
        found.append(relative)
    return [] if "." in found else found


def require_paths(objects: Objects, paths: Sequence[str], roots: Sequence[Entry], sides: str) -> None:
    for path in paths:
        if not any(_find(objects, root, path) for root in roots):
            hint = "Check its spelling. Ignored files are never saved."
            raise ForgeError(Code.VALIDATION, f"Neither {sides} holds {path}.", hint=hint)


def _find(objects: Objects, entry: Entry | None, path: str) -> Entry | None:
    folder = b""
    for name in os.fsencode(path).split(b"/"):
        entry = read_folder(objects, entry, folder).entries.get(name)
        folder += name + b"/"
    return entry
