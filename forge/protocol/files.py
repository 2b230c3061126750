"""A set of files as a value, and the hash that names it."""

import posixpath
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from forge.protocol.canonical import canonical, digest

MANIFEST_FORMAT = 1


class File(NamedTuple):
    data: bytes
    executable: bool = False


Files = Mapping[str, File]
"""By path, relative to the workspace and separated by `/`."""


def listing(files: Files) -> dict[str, dict[str, object]]:
    return {
        path: {"blake3": digest(file.data), "size": len(file.data), "executable": file.executable}
        for path, file in files.items()
    }


def manifest(files: Files) -> bytes:
    return canonical({"format": MANIFEST_FORMAT, "files": listing(files)})


def content_hash(files: Files) -> str:
    return digest(manifest(files))


def changed_paths(old: Files, new: Files) -> list[str]:
    return sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))


def is_confined(path: str) -> bool:
    """Whether writing `path` under a folder stays in that folder and out of any git directory."""
    return "\0" not in path and all(part.casefold() not in ("", ".", "..", ".git") for part in path.split("/"))


def workspace_path(path: str) -> str:
    normal = posixpath.normpath(path)
    if not is_confined(normal):
        raise ValueError(f"'{path}' must be a relative path to something inside the workspace, and not in .git.")
    return normal


def covers(patterns: Iterable[str], path: str) -> bool:
    """Whether a pattern names `path` or a folder above it. `*` stays within one folder; `**` crosses any number."""
    parts = path.split("/")
    return any(_covers(pattern.split("/"), parts) for pattern in patterns)


def _covers(pattern: list[str], parts: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_covers(pattern[1:], parts[skipped:]) for skipped in range(len(parts)))
    if not parts or not (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])):
        return False
    return _covers(pattern[1:], parts[1:])


def select(files: Files, patterns: Iterable[str]) -> Files:
    patterns = list(patterns)
    return {path: file for path, file in files.items() if covers(patterns, path)}
