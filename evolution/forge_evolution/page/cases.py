"""A report's cases, broken ones first, a page at a time."""

import json
import threading
from functools import cached_property, partial
from typing import Any, Literal

from pydantic import NonNegativeInt

from forge_evolution.context import Context
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger
from forge_evolution.report import Report, change_in, read_report
from forge_evolution.views import html, wording

PAGE = 50
_KINDS = ("broken", "fixed", "failing", "passing")
_KEPT = 2

_indexes: dict[str, _Index] = {}
_building = threading.Lock()


class _Index:
    """Holds each case's line of results unparsed, in a fraction of the memory."""

    def __init__(self, ledger: Ledger, report: Report) -> None:
        self.metric = report.metric
        self._judge = partial(Judge.thaw, report.target, ledger.revisions.get(report.judge_ref))
        changed = dict.fromkeys(report.cases.broken, "broken") | dict.fromkeys(report.cases.fixed, "fixed")
        self.kinds: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        self._lines: dict[str, bytes] = {}
        self._said: dict[str, str] = {}
        for line in report.lines(ledger.artifacts.get):
            row = json.loads(line)
            kind = changed.get(name := row["case"])
            # Of a case that ran several times, one trial is shown: one that shows its change.
            if name not in self._lines and (kind is None or kind == change_in(row, self.metric)):
                self.kinds[kind or ("passing" if row["candidate"]["scores"][self.metric] == 1 else "failing")].append(
                    name
                )
                self._lines[name] = line
                self._said[name] = f"{wording.outcome(row['baseline'])}\n{wording.outcome(row['candidate'])}"

    @cached_property
    def _values(self) -> dict[str, Any]:
        """Results hold the columns only of the cases that changed."""
        return {case.id: case.values for case in self._judge().table.cases}

    @cached_property
    def texts(self) -> dict[str, str]:
        columns = (map(wording.as_text, self._values.get(name, {}).values()) for name in self._said)
        return {
            name: "\n".join([name, said, *more]).casefold()
            for (name, said), more in zip(self._said.items(), columns, strict=True)
        }

    def row(self, name: str) -> dict[str, Any]:
        row: dict[str, Any] = json.loads(self._lines[name])
        return row if "values" in row else row | {"values": self._values.get(name, {})}


def search(
    context: Context,
    id: str,
    text: str = "",
    show: Literal["all", "broken", "fixed", "failing", "passing"] = "all",
    page: NonNegativeInt = 0,
) -> dict[str, Any]:
    """A case matches if its id, columns and replies hold each word of `text`."""
    ledger = context.ledger()
    state = ledger.candidate(id)
    with _building:
        key = state.report or ""
        index = _indexes[key] = _indexes.pop(key) if key in _indexes else _Index(ledger, read_report(ledger, state))
        for old in list(_indexes)[:-_KEPT]:
            del _indexes[old]
        found = index.kinds
        for word in text.casefold().split()[:20]:
            texts = index.texts
            found = {kind: [name for name in names if word in texts[name]] for kind, names in found.items()}
        names = [name for kind in _KINDS if show in ("all", kind) for name in found[kind]]
        rows = list(map(index.row, names[page * PAGE : (page + 1) * PAGE]))
    return {
        "counts": {kind: len(names) for kind, names in found.items()},
        "cases": html.cases(rows, index.metric) if rows else None,
        "more": len(names) > (page + 1) * PAGE,
    }
