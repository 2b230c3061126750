"""A report's cases, broken ones first, a page at a time."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import NonNegativeInt
from pydantic_core import from_json

from forge.protocol.errors import ForgeError
from forge_evolution.context import Context
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger
from forge_evolution.report import Report, change_in, read_report
from forge_evolution.views import html, wording

PAGE = 50
_KINDS = ("broken", "fixed", "failing", "passing")
_KEPT = 2
_MANY = 2000
_MOST_WORDS = 20

_indexes: dict[str, Callable[[], _Index]] = {}
_choosing = threading.Lock()


class _Entry(NamedTuple):
    id: str
    slice: str | None
    text: str


class _Index:
    """Holds each case's line of results unparsed, in a fraction of the memory."""

    def __init__(self, ledger: Ledger, report: Report) -> None:
        self.metric = report.metric
        self._judge = _once(partial(Judge.thaw, report.target, ledger.revisions.get(report.judge_ref)))
        # Results hold the columns only of the cases that changed. The rest take a reading of the whole suite.
        self._cases = _once(lambda: {case.id: case for case in self._judge().table.cases})
        self.entries = _once(lambda: {kind: list(map(self._entry, names)) for kind, names in self.kinds.items()})
        self.is_warm = False
        changed = dict.fromkeys(report.cases.broken, "broken") | dict.fromkeys(report.cases.fixed, "fixed")
        self.kinds: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        self._lines: dict[str, bytes] = {}
        for line in report.lines(ledger.artifacts.get):
            row = _parse(line)
            kind = changed.get(name := row["case"])
            # Of a case that ran several times, one trial is shown: one that shows its change.
            if name not in self._lines and (kind is None or kind == change_in(row, self.metric)):
                kind = kind or ("passing" if row["candidate"]["scores"][self.metric] == 1 else "failing")
                self.kinds[kind].append(name)
                self._lines[name] = line

    def row(self, name: str) -> dict[str, Any]:
        row: dict[str, Any] = _parse(self._lines[name])
        return row if "values" in row else row | {"values": self._cases()[name].values}

    def warm(self) -> None:
        with suppress(ForgeError):  # The search that needs them will say why.
            self.entries()

    def _entry(self, name: str) -> _Entry:
        row, case = _parse(self._lines[name]), self._cases()[name]
        said = wording.outcome(row["baseline"]), wording.outcome(row["candidate"])
        text = "\n".join([name, *said, *map(wording.as_text, case.values.values())])
        return _Entry(name, self._judge().slice_of(case), text.casefold())


def first(context: Context, id: str) -> dict[str, Any]:
    """What leads the first page, to be read while a large report's index is built."""
    ledger = context.ledger()
    report = read_report(ledger, state := ledger.candidate(id))
    if report.cases.run < _MANY or state.report in _indexes:
        return {"cases": None}
    changed = report.changed_rows(ledger.artifacts.get, PAGE)
    rows = [*changed["broken"], *changed["fixed"]][:PAGE]
    return {"cases": html.cases(rows, report.metric) if rows else None}


def search(
    context: Context,
    id: str,
    text: str = "",
    slice: str = "",
    show: Literal["all", "broken", "fixed", "failing", "passing"] = "all",
    page: NonNegativeInt = 0,
) -> dict[str, Any]:
    """A case matches if it is in `slice`, and its id, columns and replies hold each word of `text`."""
    index = _index_of(context.ledger(), id)
    found, words = index.kinds, text.casefold().split()[:_MOST_WORDS]
    if slice or words:
        found = {kind: _matching(entries, slice, words) for kind, entries in index.entries().items()}
    names = [name for kind in _KINDS if show in ("all", kind) for name in found[kind]]
    rows = list(map(index.row, names[page * PAGE : (page + 1) * PAGE]))
    markup = html.cases(rows, index.metric) if rows else None
    if not index.is_warm:
        # The search gets ready while the first cases are read.
        index.is_warm = True
        threading.Thread(target=index.warm, daemon=True).start()
    return {
        "counts": {kind: len(names) for kind, names in found.items()},
        "cases": markup,
        "more": len(names) > (page + 1) * PAGE,
    }


def _matching(entries: list[_Entry], slice: str, words: list[str]) -> list[str]:
    if slice:
        entries = [entry for entry in entries if entry.slice == slice]
    for word in words:
        entries = [entry for entry in entries if word in entry.text]
    return [entry.id for entry in entries]


def _index_of(ledger: Ledger, id: str) -> _Index:
    state = ledger.candidate(id)
    key = state.report or id
    with _choosing:
        fresh = _once(lambda: _Index(ledger, read_report(ledger, state)))
        build = _indexes[key] = _indexes.pop(key, fresh)
        for old in list(_indexes)[:-_KEPT]:
            del _indexes[old]
    try:
        return build()
    except ForgeError:
        _indexes.pop(key, None)  # Once the damage is repaired, it is in another commit than `ledger`'s.
        raise


def _once[Result](make: Callable[[], Result]) -> Callable[[], Result]:
    """Unlike with `functools.cache`, threads that ask meanwhile wait for the first."""
    lock, made = threading.Lock(), list[Result]()

    def get() -> Result:
        with lock:
            if not made:
                made.append(make())
        return made[0]

    return get


def _parse(line: bytes) -> Any:
    try:
        return from_json(line, cache_strings="keys")
    except ValueError:
        return json.loads(line)  # Slower, and takes lone surrogates too.
