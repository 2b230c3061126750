"""CSV and TSV. Every cell is text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from forge.protocol.errors import ForgeError
from forge.protocol.mistakes import mistake, place, quoted
from forge_evolution.cases.columns import MAX_COLUMNS, RESERVED, Columns, column_key
from forge_evolution.cases.table import Row

MAX_CELL = 16_000_000

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 60
_TITLE_ROWS = 8
_LINE = re.compile(r".*\n|.+")
_DECLARATION = re.compile(r'"?sep=(?P<delimiter>[^"\n])"?[,;\t]*\n', re.IGNORECASE)
_QUOTING = 'Put the cell in double quotes, and write a quote inside it twice ("").'


class _Dialect(NamedTuple):
    delimiter: str
    padded: bool = False
    """A space follows each delimiter."""
    quotes: bool = True


class _Record(NamedTuple):
    line: int
    cells: list[str]
    after_gap: bool

    @property
    def extent(self) -> int:
        return next(index for index in range(len(self.cells), 0, -1) if self.cells[index - 1].strip())

    @property
    def is_lone_cell(self) -> bool:
        """As a title is. A heading beside an empty one for row numbers does not count."""
        filled = list(islice(filter(str.strip, self.cells), 2))
        return len(filled) == 1 and not (len(self.cells) == self.extent == 2)


class _Layout(NamedTuple):
    dialect: _Dialect
    header: _Record
    fit: float
    """The share of the sampled rows below the header that are as wide as it."""


def delimited_rows(text: str, file: str, usual: str) -> Iterator[Row]:
    # The limit belongs to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    delimiters = _DELIMITERS
    if declared := _DECLARATION.match(text):
        usual = delimiters = declared["delimiter"]
        text = text[declared.end() - 1 :]
    dialect, header_line = _choose_layout(text, file, delimiters, usual)
    records = (record for record in _records(text, file, dialect) if record.line >= header_line)
    if header := next(records, None):
        yield from _rows(header, records, file, dialect.delimiter)


def _records(text: str, file: str, dialect: _Dialect) -> Iterator[_Record]:
    """The rows that are not blank, each with the line on which it starts."""
    reader = csv.reader(
        map(re.Match.group, _LINE.finditer(text)),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.padded,
        quoting=csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        strict=True,
    )
    line, after_gap = 1, False
    try:
        for cells in reader:
            if filled := any(map(str.strip, cells)):
                yield _Record(line, cells, after_gap)
            line, after_gap = reader.line_num + 1, not filled
    except csv.Error as error:
        if "field limit" in str(error):
            what = f"a cell is longer than {MAX_CELL:,} characters."
            raise mistake(place(file, line), what, "Shorten it, or close its quote.") from None
        raise mistake(place(file, line), "a quote is not closed where its cell ends.", _QUOTING) from None


def _choose_layout(text: str, file: str, delimiters: str, usual: str) -> tuple[_Dialect, int]:
    """The dialect under which the top of the file is most like a table, and the line of its header."""
    layouts = [layout for delimiter in delimiters if (layout := _layout(text, file, _dialect(text, file, delimiter)))]
    if not layouts:
        return _dialect(text, file, usual), 1

    def merit(layout: _Layout) -> tuple[bool, bool, int, float]:
        return layout.fit == 1, layout.fit > 0.5, -layout.header.line, layout.fit

    best, *rest = sorted(layouts, key=merit, reverse=True)
    if rest and merit(rest[0]) == merit(best):
        one, other = best.dialect.delimiter, rest[0].dialect.delimiter
        what = f"the columns could be separated by {one!r} or by {other!r}."
        raise mistake(place(file, best.header.line), what, "Add a first line that says which, such as sep=;")
    return best.dialect, best.header.line


def _dialect(text: str, file: str, delimiter: str) -> _Dialect:
    if delimiter == "\t" and '"' in text and "\t" in text:
        # Spreadsheets quote TSV cells and scripts do not. A file that breaks the quoting rules is the second kind.
        try:
            for _ in _records(text, file, _Dialect(delimiter)):
                pass
        except ForgeError:
            return _Dialect(delimiter, quotes=False)
    return _Dialect(delimiter)


def _layout(text: str, file: str, dialect: _Dialect) -> _Layout | None:
    """None unless the dialect finds two or more columns."""
    sample: list[_Record] = []
    # A broken row is reported when the chosen dialect reaches it.
    with suppress(ForgeError):
        sample.extend(islice(_records(text, file, dialect), _SAMPLE_ROWS))
    if (start := _header_index(sample)) is None:
        return None
    header, *body = sample[start:]
    if not dialect.padded and all(cell.startswith(" ") for cell in header.cells[1 : header.extent]):
        return _layout(text, file, dialect._replace(padded=True))
    fitting = sum(row.extent <= header.extent <= len(row.cells) for row in body)
    fit = fitting / len(body) if body else 0.0
    if start and fit <= 0.5 and not header.after_gap and len(sample[0].cells) == 1:
        # One column whose text happens to hold the delimiter, rather than a title over a table.
        return None
    return _Layout(dialect, header, fit)


def _header_index(sample: list[_Record]) -> int | None:
    """Skips a title: lone cells, or a block that a blank row parts from a wider table."""
    top = sample[: _TITLE_ROWS + 1]
    first = next((index for index, row in enumerate(top) if not row.is_lone_cell), None)
    if first is not None:
        for index, row in enumerate(top[first + 1 :], first + 1):
            if row.after_gap:
                return index if all(above.extent < row.extent for above in top[:index]) else first
    return first


def _rows(header: _Record, records: Iterator[_Record], file: str, delimiter: str) -> Iterator[Row]:
    titles = header.cells[: header.extent]
    # One too many is enough to refuse a file that has lost its line breaks.
    named = list(islice((index for index, title in enumerate(titles) if title.strip()), MAX_COLUMNS + 1))
    names = tuple(titles[index] for index in named)
    Columns().admit(names, place(file, header.line))
    width = len(titles)
    # Only the reserved columns may be left off the end of a row: any other short row may be half of a broken one.
    least = max((index + 1 for index in named if column_key(titles[index]) not in RESERVED), default=1)
    unnamed = [index for index, title in enumerate(titles) if not title.strip()]
    for line, cells, _ in records:
        if len(cells) != width:
            if len(cells) < least:
                what = f"the row ends before the column {quoted(titles[least - 1].strip())} of line {header.line}."
                raise mistake(
                    place(file, line), what, "Complete the row or delete it. Quote a cell that has line breaks."
                )
            if extra := next((cell for cell in cells[width:] if cell.strip()), None):
                what = f"{quoted(extra)} is beyond the last column that line {header.line} names."
                raise mistake(place(file, line), what, f"Quote a cell that holds {delimiter!r}, or name the column.")
            cells = cells[:width] + [""] * (width - len(cells))
        if cells[-1] == titles[-1] and width > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == titles:
            raise mistake(place(file, line), "the header is repeated.", "Delete this row.")
        if unnamed:
            for index in unnamed:
                # pandas and R write row numbers under an empty first heading.
                if cells[index].strip() and not (index == 0 and cells[0].isdigit()):
                    what = f"{quoted(cells[index])} is in column {index + 1}, which line {header.line} does not name."
                    raise mistake(place(file, line), what, "Name the column or delete it.")
            cells = [cells[index] for index in named]
        yield Row(line, names, cells)
