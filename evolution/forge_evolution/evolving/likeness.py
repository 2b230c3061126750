"""Recognises a case after its file was reordered, converted or tidied, and its ids and columns renamed.

`forge verify` counts attempts with this, so it must never match more than it did when a ledger was written.
"""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Hashable

from forge_evolution.cases.columns import ID, column_key
from forge_evolution.judge import Judge

# A cell with fewer letters may be a serial number or a class, which new cases share with old ones.
_LEAST_LETTERS = 8

Marks = frozenset[Hashable]
"""Two cases that have a mark in common are the same case."""


def marks(judge: Judge) -> list[Marks]:
    """For each case, from its inputs alone: correcting an answer does not make the case unseen."""
    cases = judge.table.cases
    visible = {name for case in judge.case_shapes() for name in judge.inputs(case)}.intersection(judge.table.columns)
    columns = {name for name in visible if column_key(name) != ID} or visible
    rows = [{name: _plain(value) for name, value in case.values.items() if name in columns} for case in cases]
    values: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, cell in row.items():
            values[name].add(cell)

    def of(row: dict[str, str]) -> Marks:
        whole = tuple(sorted(row.values()))
        varying = tuple(sorted(cell for name, cell in row.items() if len(values[name]) > 1))
        # A case's own text gives it away even after columns were added or removed.
        texts = (cell for name, cell in row.items() if 2 * len(values[name]) > len(rows) and _is_text(cell))
        return frozenset((whole, varying or whole, *((text,) for text in texts)))

    return list(map(of, rows))


def pooled(cases: list[Marks]) -> Marks:
    return frozenset(mark for case in cases for mark in case)


def _plain(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).strip("\"'").rstrip(".!?").removesuffix(".0")


def _is_text(cell: str) -> bool:
    return sum(map(str.isalpha, cell)) >= _LEAST_LETTERS
