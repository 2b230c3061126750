"""Runs a patch's sections against a draft in memory, and writes only if all of them succeed."""

import os
from collections.abc import Iterator

from forge.protocol.tools import ToolResult
from forge.tools import disk
from forge.tools.boundary import Boundary
from forge.tools.cancellation import Cancellation
from forge.tools.disk import Content
from forge.tools.patch.grammar import Add, Delete, Update, parse
from forge.tools.patch.placing import patched

MAX_READ = 256 << 20
"""Over all of a patch's updates, which bounds both its memory and its time."""

_MAX_LINKS = 40


def apply(text: str, base: str, boundary: Boundary, cancellation: Cancellation | None = None) -> ToolResult:
    """Paths start at `base`, a real folder. Raises ForgeError or OSError, having changed nothing."""
    sections = parse(text)
    letters: dict[str, str] = {}
    with disk.locked(boundary, cancellation):
        draft = _Draft(boundary, base)
        for section in sections:
            match section:
                case Add(path, body):
                    draft.write(path, body.encode())
                    letters[path] = "A"
                case Delete(path):
                    draft.remove(path)
                    letters[path] = "D"
                case Update(path, move_to, chunks):
                    old = draft.read(path)
                    data = patched(old.data, chunks, path)
                    if move_to and draft.entry(move_to) != draft.entry(path):
                        # In this order, a destination that is a link to the source gets the file back.
                        draft.remove(path)
                        letters.pop(path, None)
                    path = move_to or path
                    draft.write(path, data, old.like)
                    letters[path] = "A" if letters.get(path) == "A" else "M"
            if cancellation:
                cancellation.check()
        disk.commit(draft.changes)
    lines = [f"{letter} {path}\n" for letter in "AMD" for path in letters if letters[path] == letter]
    return ToolResult("".join(("Success. Updated the following files:\n", *lines)))


class _Draft:
    """The files as the sections so far have left them."""

    def __init__(self, boundary: Boundary, base: str) -> None:
        self.changes: dict[str, Content | None] = {}
        self._boundary, self._base = boundary, base
        self._removed: set[str] = set()
        """Files and links on disk that no longer count, whatever has taken their place."""
        self._folders: set[str] = set()
        self._read = 0

    def entry(self, path: str) -> str:
        """The real path of the name itself, which may be a link."""
        folder, name = os.path.split(disk.file_name(path))
        return os.path.join(self._follow(self._base, folder), name)

    def read(self, path: str) -> Content:
        real = self._target(path)
        if (content := self.changes.get(real)) is None:
            if self._is_gone(real):
                raise disk.missing(path)
            with disk.open_real(real, path) as file:
                content = Content(disk.read_all(file, path), os.fstat(file.fileno()))
        self._read += len(content.data)
        if self._read > MAX_READ:
            raise disk.too_large("The sum of the files that the patch updates", MAX_READ, "Split the patch.")
        return content

    def write(self, path: str, data: bytes, like: os.stat_result | None = None) -> None:
        real = self._target(path)
        folders = list(_parents(real))
        if real in self._folders:
            raise disk.invalid(f"{path} is a directory.")
        if any(map(self.changes.get, folders)):
            raise disk.invalid(f"{path} needs a directory where the patch puts a file.")
        earlier = self.changes.get(real)
        found = earlier.like if earlier else self._on_disk(real, path)
        self.changes[real] = Content(data, like or found)
        self._folders.update(folders)

    def remove(self, path: str) -> None:
        self._boundary.check(real := self.entry(path), path, write=True)
        found = self._on_disk(real, path, link=True)
        if not (found or self.changes.get(real)):
            raise disk.missing(path)
        if found or real in self._removed:
            self.changes[real] = None
            self._removed.add(real)
        else:
            del self.changes[real]

    def _target(self, path: str) -> str:
        self._boundary.check(real := self._follow(self._base, disk.file_name(path)), path, write=True)
        return real

    def _on_disk(self, real: str, path: str, *, link: bool = False) -> os.stat_result | None:
        return None if self._is_gone(real) else disk.replaceable(real, path, link=link)

    def _is_gone(self, real: str) -> bool:
        return bool(self._removed) and not self._removed.isdisjoint((real, *_parents(real)))

    def _follow(self, real: str, path: str) -> str:
        """Like `realpath`, but blind to the links that the patch has removed."""
        steps, links = ["/" if path.startswith("/") else ".", *path.split("/")][::-1], 0
        while steps:
            folder, real = real, os.path.normpath(os.path.join(real, steps.pop()))
            if real != folder and os.path.islink(real) and not self._is_gone(real):
                if (links := links + 1) > _MAX_LINKS:
                    raise disk.invalid(f"{path} leads into a loop of symbolic links.")
                target, real = os.readlink(real), folder
                steps += [*reversed(target.split("/")), "/" if target.startswith("/") else "."]
        return real


def _parents(real: str) -> Iterator[str]:
    while real := real.rpartition("/")[0]:
        yield real
