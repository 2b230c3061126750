"""stderr while a Turn runs: whole lines that stay, and below them one row that is drawn over."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

lazy from rich.cells import cell_len, chop_cells

from forge.cli.terminal import Part, Styled, painted, retyped, say, styled
from forge.protocol.errors import ForgeError
from forge.protocol.text import visible

_ERASE = "\r\x1b[K"


class Screen:
    """Text reaches it raw, and is made harmless here. Off a terminal it only prints lines."""

    def __init__(self) -> None:
        self.is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._has_row = False
        self._is_after_gap = True

    def line(self, *parts: Part) -> None:
        self.clear()
        say(*parts, err=True)
        self._is_after_gap = not any(part.text if isinstance(part, Styled) else part for part in parts)

    def gap(self) -> None:
        self.clear()
        if self.is_live and not self._is_after_gap:
            self.line()

    def wrapped(self, lead: Styled, text: Styled, margin: Styled | None = None) -> None:
        """Further rows begin with `margin`, or with spaces as wide as `lead`."""
        for row in self.rows(text.text, len(lead.text)):
            self.line(lead, text._replace(text=row))
            lead = margin or lead._replace(text=" " * len(lead.text))

    def tell(self, text: str) -> None:
        self.wrapped(styled(""), styled(text, bold=False))

    def error(self, error: ForgeError) -> None:
        self.wrapped(styled("Error: ", "red"), styled(error.message, bold=False), styled(""))
        if error.hint:
            self.tell(retyped(error.hint))

    def offer(self, words: str, command: str) -> None:
        """Never broken into rows, so that it can be copied."""
        self.line(words, styled(retyped(command), "cyan"))

    def rows(self, text: str, indent: int = 0) -> Iterator[str]:
        """Broken after spaces where it can be. The last row is what more text would be added to."""
        if not self.is_live:
            yield text
            return
        text, width, start = visible(text.expandtabs(4)), max(self._width() - indent, 4), 0
        while start + len(row := _fitting(text[start : start + 2 * width], width)) < len(text):
            cut = row.rfind(" ") + 1
            row = row[:cut] if row[:cut].strip() else row
            yield row.rstrip()
            start += len(row)
        yield text[start:]

    def hover(self, text: Styled) -> None:
        """Shows as much as fits on one row, until anything else is shown."""
        if self.is_live:
            width = self._width()
            row = _fitting(visible(text.text[: 2 * width].expandtabs(4)), width)
            self._write(_ERASE + painted([text._replace(text=row)], sys.stderr))
            self._has_row = True

    def clear(self) -> None:
        if self._has_row:
            self._write(_ERASE)
            self._has_row = False

    def _width(self) -> int:
        """One short of the terminal's, since a full row may wrap and could then not be drawn over."""
        with suppress(OSError):
            return max((os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1, 4)
        return 79

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


def _fitting(text: str, width: int) -> str:
    return text if cell_len(text) <= width else chop_cells(text, width)[0]
