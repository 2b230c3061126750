"""JSON and JSON Lines, read one case at a time so that each knows its line."""

import json
import re
from collections.abc import Iterator

from forge.protocol.json_values import decode_json
from forge.protocol.mistakes import mistake, place, quoted
from forge_evolution.cases.table import Row

_SPACE = re.compile(r"\s*")
_LIST = re.compile(r"\s*\[\s*")
_WRAPPED_LIST = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\[\s*')
_COMMA = re.compile(r"\s*,\s*")
_LIST_END = re.compile(r"\s*\]\s*\Z")
_WRAPPED_LIST_END = re.compile(r"\s*\]\s*\}\s*\Z")
_SYNTAX = "JSON needs double quotes and closed brackets, and has no comments or trailing commas."

SHAPE = "Make the file a list of cases, each a mapping from column names to values."


def record_row(record: object, file: str, line: int) -> Row:
    if not isinstance(record, dict):
        raise mistake(place(file, line), f"{quoted(record)} is not a case.", SHAPE)
    return Row(line, tuple(record), [*record.values()])


def json_rows(text: str, file: str, *, may_be_wrapped: bool) -> Iterator[Row]:
    cursor = _Cursor(text, file)
    if cursor.take(_LIST):
        return _items(cursor, _LIST_END)
    if not may_be_wrapped:
        return _lines(cursor)
    if cursor.take(_WRAPPED_LIST):
        return _items(cursor, _WRAPPED_LIST_END)
    if not text.strip():
        return iter(())
    what = f"the file starts with {quoted(text.lstrip()[:20])}, not with a list of cases."
    raise mistake(file, what, f"{SHAPE} With one case a line, name it .jsonl.")


class _Cursor:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.offset = 0
        self.line = 1

    def take(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self.text, self.offset):
            self._move(found.end())
        return bool(found)

    def row(self) -> Row:
        try:
            record, end = decode_json(self.text, self.offset)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise mistake(place(self.file, self.line), f"this is not valid JSON: {problem}.", _SYNTAX) from None
        except ValueError as error:
            raise mistake(place(self.file, self.line), f"{error}.", "Correct that case.") from None
        row = record_row(record, self.file, self.line)
        self._move(end)
        return row

    def _move(self, offset: int) -> None:
        self.line += self.text.count("\n", self.offset, offset)
        self.offset = offset


def _lines(cursor: _Cursor) -> Iterator[Row]:
    while cursor.take(_SPACE) and cursor.offset < len(cursor.text):
        yield cursor.row()


def _items(cursor: _Cursor, end: re.Pattern[str]) -> Iterator[Row]:
    more = True
    while not cursor.take(end):
        if not more:
            what = "expected a comma before the next case, or the end of the list and of the file."
            raise mistake(place(cursor.file, cursor.line), what, SHAPE)
        yield cursor.row()
        more = cursor.take(_COMMA)
