"""`Glob` and `Grep`."""

import os
import re
import stat
from collections.abc import Generator
from contextlib import closing
from itertools import accumulate, batched
from typing import Literal

from pydantic import AliasChoices, Field
from pydantic.json_schema import SkipJsonSchema

from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Capability, ToolResult
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor
from forge.tools.ripgrep import SECONDS, Ripgrep
from forge.tools.texts import Text
from forge.tools.wildcards import Wildcards

MAX_PATHS = 500
MAX_HITS = 200
MAX_LINES = 1000
MAX_COLUMNS = 500

# Only a NUL is sure to end a path, which may hold a line break.
_NAME = re.compile(rb"\0")
_COUNT = re.compile(rb"\0(\d+)\r?\n")
_LINE = re.compile(rb"\0(\d+)([:-])(.*)\n")
_SKIPS = f"Skips .git, symbolic links and what .gitignore or .ignore excludes. Stops after {SECONDS} seconds."


class GlobArguments(Arguments):
    pattern: Text = Field(max_length=1000)
    """Relative to `path`. `*.py` looks in that folder alone, `**/*.py` at any depth, `*.{js,ts}` for either."""
    path: Text | None = None
    """The folder to search. By default, the working folder."""


class GrepArguments(Arguments):
    pattern: Text = Field(max_length=1000)
    """A regular expression in ripgrep's syntax, matched within one line."""
    path: Text | None = None
    """The file or folder to search. By default, the working folder."""
    glob: Text | None = Field(None, max_length=1000, validation_alias=AliasChoices("glob", "include"))
    """Only files with such a name, like `*.{js,ts}`. With a `/`, it is a path below `path`. A leading `!` excludes."""
    type: Text | None = Field(None, max_length=100)
    """Only files of this ripgrep type, such as `py` or `rust`."""
    ignore_case: bool = Field(False, validation_alias=AliasChoices("ignore_case", "-i", "case_insensitive"))
    """Whether capital and small letters match each other."""
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    """The matching lines, only their files, or each file with its number of matching lines."""
    context: int = Field(0, ge=0, le=200, validation_alias=AliasChoices("context", "-C"))
    """How many lines to show around each match."""
    head_limit: int | None = Field(None, ge=0)
    """Show at most this many results."""
    # Models send these unasked, so they are obeyed but cost no tokens in the schema.
    before: SkipJsonSchema[int | None] = Field(None, ge=0, le=200, validation_alias="-B")
    after: SkipJsonSchema[int | None] = Field(None, ge=0, le=200, validation_alias="-A")
    numbered: SkipJsonSchema[bool] = Field(True, validation_alias="-n")

    def matching(self) -> list[str]:
        # Only where it is needed, since --crlf also forbids \r in a pattern.
        wanted = {"--ignore-case": self.ignore_case, "--crlf": "$" in self.pattern and r"\r" not in self.pattern}
        return ["-e", self.pattern, "--with-filename", *(option for option, on in wanted.items() if on)]

    def around(self) -> tuple[int, int]:
        return self.context if self.before is None else self.before, self.context if self.after is None else self.after


class Glob(ToolExecutor[GlobArguments]):
    name = "Glob"
    description = f"Finds files by name. Gives their absolute paths, sorted, at most {MAX_PATHS}. {_SKIPS}"
    capability = Capability.READ
    confinement = "sandbox"
    arguments = GlobArguments

    def run(self, arguments: GlobArguments, context: ToolCallContext) -> ToolResult:
        wanted = Wildcards(arguments.pattern)
        folder, is_folder = _start(arguments.path, context)
        if not is_folder:
            raise ForgeError(Code.VALIDATION, f"{arguments.path} is a file.", hint="Name a folder.", origin="tool")
        ripgrep = Ripgrep(context, folder)
        options = ["--files", *wanted.depth_options(), *wanted.name_options(), *ripgrep.walk()]
        first: list[bytes] = []
        total = 0
        with closing(ripgrep.records(options, _NAME)) as batches:
            for batch in batches:
                found = list(filter(wanted.matches, batch))
                total += len(found)
                first = _least(first, found, MAX_PATHS)
        return _result([_shown(folder, path) for path in first], len(first), total, "files", ripgrep)


class Grep(ToolExecutor[GrepArguments]):
    """Counts in every file, then fetches lines from the first few, so that no number of matches can fill memory."""

    name = "Grep"
    description = (
        f"Searches the text of files. Gives `path:line_number:text`, sorted by path, at most {MAX_HITS} matches,"
        f" each cut at {MAX_COLUMNS} characters. {_SKIPS}"
    )
    capability = Capability.READ
    confinement = "sandbox"
    arguments = GrepArguments

    def run(self, arguments: GrepArguments, context: ToolCallContext) -> ToolResult:
        start, is_folder = _start(arguments.path, context)
        folder = start if is_folder else context.cwd
        ripgrep = Ripgrep(context, folder)
        limit = min(arguments.head_limit or MAX_HITS, MAX_HITS)
        first: list[tuple[bytes, bytes]] = []
        files = hits = 0
        with closing(_counts(arguments, ripgrep, None if is_folder else start)) as batches:
            for found in batches:
                files += len(found)
                hits += sum([int(count) for _, count in found])
                first = _least(first, found, limit)
        if arguments.output_mode != "content" or not first:
            counted = arguments.output_mode == "count"
            lines = [_shown(folder, path) + (f":{int(count)}" if counted else "") for path, count in first]
            return _result(lines, len(first), files, "files", ripgrep)
        earlier = accumulate((int(count) for _, count in first), initial=0)
        paths = [path for (path, _), before in zip(first, earlier, strict=False) if before < limit]
        lines, shown = _excerpts(arguments, ripgrep, folder, paths, limit)
        return _result(lines, shown, max(hits, shown), "matches", ripgrep)


def _start(path: str | None, context: ToolCallContext) -> tuple[str, bool]:
    """The real path, and whether it is a folder."""
    real = context.boundary.resolve(path or ".")
    if ".git" in os.path.relpath(real, context.cwd).split("/"):
        raise ForgeError(Code.VALIDATION, f"{path} is part of .git, which is never searched.", origin="tool")
    try:
        mode = os.stat(real).st_mode
    except FileNotFoundError, NotADirectoryError:
        raise ForgeError(Code.VALIDATION, f"{path} does not exist.", origin="tool") from None
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise ForgeError(Code.VALIDATION, f"{path} is neither a file nor a folder.", origin="tool")
    return real, stat.S_ISDIR(mode)


def _counts(arguments: GrepArguments, ripgrep: Ripgrep, file: str | None) -> Generator[list[tuple[bytes, bytes]]]:
    """Batches of files, each with its number of matching lines. No filter applies to a file that is named."""
    options = ["--count", *arguments.matching(), *([f"--type={arguments.type}"] if arguments.type else [])]
    wanted, excluding = None, False
    if arguments.glob and not file:
        excluding = arguments.glob.startswith("!")
        wanted = Wildcards(arguments.glob.removeprefix("!"), names_at_any_depth=True)
        if not excluding:
            # ripgrep would take the files of either type.
            options += wanted.depth_options() + ([] if arguments.type else wanted.name_options())
    options += ["--text", "--", file] if file else ripgrep.walk()
    with closing(ripgrep.records(options, _COUNT)) as batches:
        for batch in batches:
            found = zip(batch[::2], batch[1::2], strict=True)
            yield [one for one in found if wanted.matches(one[0]) != excluding] if wanted else list(found)


def _excerpts(
    arguments: GrepArguments, ripgrep: Ripgrep, folder: str, paths: list[bytes], limit: int
) -> tuple[list[str], int]:
    """The lines to show, and how many of them are matches."""
    before, after = arguments.around()
    options = [*arguments.matching(), "--threads=1", "--text", "--line-number", "--no-heading", f"--max-count={limit}"]
    options += [f"--before-context={before}", f"--after-context={after}", "--no-context-separator"]
    options += [f"--max-columns={4 * MAX_COLUMNS}", "--max-columns-preview", "--", *map(os.fsdecode, paths)]
    lines: list[str] = []
    shown = last_match = 0
    previous = None
    with closing(ripgrep.records(options, _LINE)) as batches:
        for path, digits, mark, text in (line for batch in batches for line in batched(batch, 4, strict=True)):
            number, is_match = int(digits), mark == b":"
            follows = previous == (path, number - 1)
            trailing = follows and not is_match and number <= last_match + after
            if len(lines) >= MAX_LINES or (shown == limit and not trailing):
                break
            if lines and (before or after) and not follows:
                lines.append("--")
            if is_match:
                shown, last_match = shown + 1, number
            previous = path, number
            cut = text.removesuffix(b"\r").decode(errors="replace")[:MAX_COLUMNS].replace("\0", "\ufffd")
            numbering = [str(number)] if arguments.numbered else []
            lines.append(mark.decode().join([_shown(folder, path), *numbering, cut]))
    return lines, shown


def _least[Item: (bytes, tuple[bytes, bytes])](kept: list[Item], more: list[Item], limit: int) -> list[Item]:
    if len(kept) == limit:
        more = list(filter(kept[-1].__gt__, more))
    return sorted(kept + more)[:limit] if more else kept


def _shown(folder: str, path: bytes) -> str:
    whole = os.path.join(os.fsencode(folder), path.removeprefix(b"./"))
    return whole.decode(errors="backslashreplace").replace("\n", r"\n")


def _result(lines: list[str], shown: int, total: int, things: str, ripgrep: Ripgrep) -> ToolResult:
    notes = [] if lines else ["(no matches)"]
    if 0 < shown < total:
        notes.append(f"(showing {shown} of {total} {things})")
    if ripgrep.missed_files:
        notes.append("(some files could not be read)")
    return ToolResult("\n".join(lines + notes), structured={"shown": shown, "total": total})
