"""File patterns in pathlib's syntax, with `{a,b}` added.

Matched here because ripgrep's own globs override ignore files, and name by name because the regular expression
that pathlib makes can backtrack for hours.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from forge.protocol.errors import Code, ForgeError

MAX_ALTERNATIVES = 64
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")

type _Test = Callable[[str], object]


class Wildcards:
    def __init__(self, pattern: str, *, names_at_any_depth: bool = False) -> None:
        self._choices = [_parts(choice, names_at_any_depth) for choice in _expanded(pattern)]
        self._tests = [
            ([None if part == "**" else _test(part) for part in folders], _test(name))
            for *folders, name in self._choices
        ]
        self._tests_in = lru_cache(256)(self._name_tests)

    def matches(self, path: bytes) -> bool:
        """`path` starts with `./`."""
        folder, _, name = path.rpartition(b"/")
        for test in self._tests_in(folder):  # noqa: SIM110
            if test(name.decode(errors="replace")):
                return True
        return False

    def depth_options(self) -> list[str]:
        """With `name_options`, these spare ripgrep files that cannot match."""
        endless = any("**" in parts for parts in self._choices)
        return [] if endless else [f"--max-depth={max(map(len, self._choices))}"]

    def name_options(self) -> list[str]:
        names = {re.sub(r"\*+", "*", parts[-1]) for parts in self._choices}
        if "*" in names or not all(re.fullmatch(r"[\w.*-]+", name) for name in names):
            return []
        return [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]

    def _name_tests(self, folder: bytes) -> list[_Test]:
        names = folder.decode(errors="replace").split("/")[1:]
        return [name for folders, name in self._tests if _fits(folders, names)]


def _test(part: str) -> _Test:
    return re.compile(fnmatch.translate(part)).match


def _fits(tests: list[_Test | None], names: list[str]) -> bool:
    reached: Sequence[int] = [0]
    for test in tests:
        if test is None:
            reached = range(reached[0], len(names) + 1)
        elif not (reached := [at + 1 for at in reached if at < len(names) and test(names[at])]):
            return False
    return len(names) in reached


def _expanded(pattern: str) -> list[str]:
    choices = [pattern]
    for at in range(MAX_ALTERNATIVES):
        while braces := _BRACES.search(choice := choices[at]):
            choices[at : at + 1] = [
                choice[: braces.start()] + one + choice[braces.end() :] for one in braces[1].split(",")
            ]
            if len(choices) > MAX_ALTERNATIVES:
                message = f"The braces in {pattern} give more than {MAX_ALTERNATIVES} alternatives."
                raise ForgeError(Code.VALIDATION, message, hint="Use `*` for some of them.", origin="tool")
        if at + 1 == len(choices):
            break
    return choices


def _parts(pattern: str, names_at_any_depth: bool) -> list[str]:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if os.path.isabs(pattern) or ".." in parts or not parts:
        message = f"The pattern '{pattern}' must name files below the folder that is searched."
        hint = "Give the folder as `path`, and a relative pattern such as **/*.py."
        raise ForgeError(Code.VALIDATION, message, hint=hint, origin="tool")
    if pattern.endswith("/"):
        message = f"The pattern '{pattern}' names folders, and only files are matched."
        raise ForgeError(Code.VALIDATION, message, hint=f"For the files in them, use {pattern}**.", origin="tool")
    if names_at_any_depth and "/" not in pattern:
        parts.insert(0, "**")
    return [*parts, "*"] if parts[-1] == "**" else parts
