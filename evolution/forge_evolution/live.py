"""What a running evaluation has seen so far, for the page. It is never evidence, and goes when the run ends."""

import json
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, Self

from forge.store.repository import Store
from forge_evolution.judge import Judge
from forge_evolution.recovery import evaluation_file
from forge_evolution.report import change_in

EVERY_SECONDS = 0.3
_EXAMPLES = 20


class Sofar:
    """Writes into the evaluation's lock file, in place, since a new file would not be the one that is locked."""

    def __init__(self, store: Store, candidate_id: str, judge: Judge) -> None:
        self._file = evaluation_file(store, candidate_id)
        self._metric = judge.policy.deciding_metric(judge.scoring.graded)
        self._total = len(judge.table.cases) * judge.policy.repeats
        self._sums = Counter[str]()
        self._rows: dict[str, list[dict[str, Any]]] = {"broken": [], "fixed": []}
        self._lock, self._ended = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._write, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def add(self, row: dict[str, Any]) -> None:
        with self._lock:
            self._sums["done"] += 1
            for side in ("baseline", "candidate"):
                self._sums[side] += row[side]["scores"][self._metric]
            if change := change_in(row, self._metric):
                self._sums[change] += 1
                if len(self._rows[change]) < _EXAMPLES:
                    self._rows[change].append(row)

    def _write(self) -> None:
        written = None
        while not self._ended.wait(EVERY_SECONDS):
            with self._lock:
                sums, rows = dict(self._sums), self._rows["broken"] + self._rows["fixed"]
            if sums != written:
                with suppress(OSError), self._file.open("r+") as file:
                    file.write(json.dumps({"metric": self._metric, "total": self._total, "rows": rows, **sums}))
                    file.truncate()
                written = sums


def read(store: Store, candidate_id: str) -> dict[str, Any] | None:
    """None before the first write, in the middle of one, and for a run on another machine."""
    with suppress(OSError, ValueError):
        return dict(json.loads(evaluation_file(store, candidate_id).read_bytes()))
    return None
