"""All that a command prints goes through here, so that a user's or a model's text stays text."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple, TextIO

import typer

from forge.protocol.text import visible

names_server = ContextVar("names_server", default=False)
"""Whether this command was given `--server`."""


class Styled(NamedTuple):
    text: str
    colour: str | None
    bold: bool
    dim: bool = False


Part = str | Styled


def styled(text: str, colour: str | None = None, *, bold: bool = True) -> Styled:
    return Styled(text, colour, bold)


def faint(text: str) -> Styled:
    return Styled(text, None, False, True)


def say(*parts: Part, err: bool = False) -> None:
    """Prints one line."""
    stream = sys.stderr if err else sys.stdout
    stream.write(painted(parts, stream) + "\n")


def painted(parts: Sequence[Part], stream: TextIO) -> str:
    plain = "".join(map(_text, parts))
    line = _no_ci_commands(plain)
    if line == plain and stream.isatty() and not os.environ.get("NO_COLOR"):
        line = "".join(
            typer.style(_text(part), fg=part.colour, bold=part.bold, dim=part.dim or None)
            if isinstance(part, Styled)
            else _text(part)
            for part in parts
        )
    # While a progress bar is shown, the stream is rich's proxy, which has no encoding.
    encoding = stream.encoding or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def table(rows: Sequence[Sequence[Part]], indent: str = "") -> None:
    widths = [max(len(_text(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = ((cell, " " * (width + 2 - len(_text(cell)))) for cell, width in zip(cells, widths, strict=False))
        parts = [part for pair in padded for part in pair]
        while not _text(last).strip() and parts:
            last = parts.pop()
        say(indent, *parts, last)


def show_diff(diff: str, *, err: bool = False) -> None:
    for line in diff.split("\n")[:-1]:
        say(styled(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]), bold=False), err=err)


def show_next(command: str | None) -> None:
    if command:
        say("Next: ", styled(retyped(command), "cyan"))


def retyped(hint: str) -> str:
    """Points the commands in a hint at this command's server. Its URL holds a token, so that is left to be typed."""
    if not names_server.get():
        return hint
    return re.sub(r"\bforge (session \w+|chat|run)\b(?! --help)", r"\g<0> --server URL", hint)


def emit(value: object) -> None:
    """Prints one line of JSON. A `#` occurs only in strings, where its escape means the same."""
    print(json.dumps(value).replace("##", "#\\u0023"))


def is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def _text(part: Part) -> str:
    return visible(part.text if isinstance(part, Styled) else part)


def _no_ci_commands(line: str) -> str:
    """GitHub Actions obeys a line that starts with `::`. It and Azure also obey `##[` and `##vso[` anywhere."""
    return re.sub(r"(?i)##(?=(vso)?\[)", r"#\\#", re.sub(r"^(\s*)::", r"\1\\::", line))
