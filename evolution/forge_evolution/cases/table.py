"""Cases, and the rules that hold whatever format they came from."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from forge.protocol.errors import suggest
from forge.protocol.mistakes import mistake, place, quoted
from forge_evolution.cases.columns import ASSERT, ID, MUST_PASS, RESERVED, Columns, column_key

MAX_CASES = 1_000_000

_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "0.0", ""), False
)


class Row(NamedTuple):
    line: int
    names: tuple[str, ...]
    cells: Sequence[Any]


class Case(NamedTuple):
    id: str
    place: str
    values: dict[str, Any]
    """Lacks the reserved columns, and any key that a JSON or YAML record left out."""
    must_pass: bool = False
    assertions: Any = None


class CaseTable(NamedTuple):
    file: str
    columns: tuple[str, ...]
    cases: list[Case]

    def column(self, name: str, wanted_by: str) -> str:
        """The key in `Case.values` for a name that a person typed."""
        key = column_key(name)
        for column in self.columns:
            if column_key(column) == key:
                return column
        what = f"{wanted_by} names the column {quoted(name)}, which is {'reserved' if key in RESERVED else 'missing'}."
        raise mistake(self.file, what, suggest(name, self.columns))


def build_table(rows: Iterable[Row], file: str, with_ids: bool) -> CaseTable:
    columns = Columns()
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {}
    cases: dict[str, Case] = {}
    for position, (line, names, cells) in enumerate(rows, 1):
        where = place(file, line)
        if position > MAX_CASES:
            raise mistake(where, f"there are more than {MAX_CASES:,} cases.", "Split the suite or sample it.")
        if names not in spellings:
            spellings[names] = columns.admit(names, where)
        values = dict(zip(spellings[names], cells, strict=True))
        if not values:
            raise mistake(where, "the case is empty.", "Fill it in or delete it.")
        id_column = columns.by_key.get(ID)
        case_id = _id(values[id_column], where) if with_ids and id_column in values else f"case-{position}"
        if case_id in cases:
            what = f"the id {quoted(case_id)} is already used at {cases[case_id].place}."
            raise mistake(where, what, "Give each case an id of its own, or delete the id column.")
        must_pass = MUST_PASS in values and _flag(values.pop(MUST_PASS), where)
        assertions = values.pop(ASSERT, None)
        cases[case_id] = Case(case_id, where, values, must_pass, None if is_blank(assertions) else assertions)
    if with_ids and not cases:
        raise mistake(file, "there are no cases.", "Add at least one: a row under the header, or an item in the list.")
    return CaseTable(file, tuple(name for name in columns.by_key.values() if name not in RESERVED), [*cases.values()])


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _id(cell: object, where: str) -> str:
    if is_blank(cell):
        raise mistake(where, "the id is empty.", "Fill it in, delete the row, or delete the id column.")
    if not isinstance(cell, str | int | float):
        raise mistake(where, f"the id {quoted(cell)} is not text or a number.", "Use a short name.")
    return str(cell).strip()


def _flag(cell: object, where: str) -> bool:
    flag = False if cell is None else _FLAGS.get(str(cell).strip().lower())
    if flag is None:
        raise mistake(where, f"{MUST_PASS} is {quoted(cell)}.", "Write true or false, or leave it empty.")
    return flag
