"""Reads production results, so that each is counted once, and only for the version that produced it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from blake3 import blake3
from pydantic import Field

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import require_format
from forge.protocol.observations import batch_folder, decode_batch, name_at
from forge.protocol.records import Record
from forge.protocol.text import counted
from forge.workspace.places import Place
from forge_evolution import guards
from forge_evolution.cases import Case, read_cases
from forge_evolution.cases.columns import column_key
from forge_evolution.records import Histogram, Window

FORMAT = 1
_READERS = 8


class Prefix(Record):
    """The first rows of a file, which may have grown since."""

    file: str
    rows: int
    hash: str


class Sources(Record):
    format: int = FORMAT
    names: list[str] = Field(default_factory=list)
    prefixes: list[Prefix] = Field(default_factory=list)


class ResultFile:
    def __init__(self, path: Path, shown: str, version: str | None) -> None:
        if not path.is_file():
            raise ForgeError(Code.VALIDATION, f"{shown} is not a file.", hint="Check the path.")
        self.name, self._version = path.name, version
        self.table = read_cases(path.read_bytes(), shown)
        self.columns = {column_key(column): column for column in self.table.columns}

    def prefix(self, rows: int) -> Prefix:
        hasher = blake3()
        for case in islice(self.table.cases, rows):
            hasher.update(json.dumps(case.values, sort_keys=True).encode())
        return Prefix(file=self.name, rows=rows, hash=hasher.hexdigest())

    def version_of(self, case: Case) -> str:
        named = str(case.values.get(self.columns.get("version", "")) or self._version or "").strip().lower()
        if not re.fullmatch("[0-9a-f]{8,64}", named):
            raise ForgeError(
                Code.VALIDATION,
                f"{case.place}: it is not known which version produced this result.",
                hint="Give each row a `version` (8 or more digits of its content hash), or add --version HASH.",
            )
        return named

    def scores_of(self, case: Case, metrics: Iterable[str]) -> dict[str, float]:
        scores = {}
        for metric in metrics:
            value = case.values.get(self.columns.get(column_key(metric), ""))
            if value is None or not (text := str(value).strip().lower()):
                continue
            text = {"true": "1", "false": "0"}.get(text, text.replace(",", "."))
            if not re.fullmatch(r"\d*\.?\d+(e-\d+)?", text, re.ASCII) or float(text) > 1:
                hint = "A score is a number from 0 to 1, true or false. Nothing was counted."
                raise ForgeError(Code.VALIDATION, f"{case.place}: {metric} is '{str(value)[:40]}'.", hint=hint)
            scores[metric] = float(text)
        return scores


class Batch:
    """The results that a window has not seen yet."""

    def __init__(self, window: Window, read: Callable[[str], bytes]) -> None:
        self.window, self.sources, self.count = window, Sources(), 0
        self._earlier = [Sources.model_validate_json(read(key)) for key in window.batches]
        for sources in self._earlier:
            require_format("A record of counted results", sources.format, FORMAT)
        self._scores: dict[str, Counter[float]] = {metric: Counter() for metric in window.guards}
        self._skipped: Counter[str] = Counter()

    def take(self, results: Iterable[Mapping[str, object]]) -> None:
        for result in results:
            self.count += 1
            for metric, score in result.items():
                if metric not in self._scores:
                    self._skipped[f"score of '{metric}', which no guard names"] += 1
                elif isinstance(score, int | float) and 0 <= score <= 1:
                    self._scores[metric][score] += 1
                else:
                    self._skipped[f"score of '{metric}' outside 0 to 1"] += 1

    def take_inbox(self, inbox: Place, target: str, version: str) -> None:
        folder, counted_names = batch_folder(target, version), {n for sources in self._earlier for n in sources.names}
        # The same content may have been released before. What it did then is not this window's evidence.
        first = name_at(self.window.started_at)
        names = [name for name in inbox.names(folder) if name >= first and name not in counted_names]
        with ThreadPoolExecutor(_READERS) as pool:
            for name, data in zip(names, pool.map(lambda name: inbox.read(f"{folder}/{name}"), names), strict=True):
                try:
                    self.take(decode_batch(data or b"", f"{inbox.url}/{folder}/{name}"))
                    self.sources.names.append(name)
                except (ValueError, RecursionError):
                    # One stray file must not keep a guard from firing.
                    self._skipped[f"file in {inbox.url}/{folder} with no readable results"] += 1

    def take_file(self, file: ResultFile, version: str) -> None:
        if not any(column_key(metric) in file.columns for metric in self.window.guards):
            metric = next(iter(self.window.guards))
            message = f"{file.table.file} has no column '{metric}', nor one for any other guard."
            raise ForgeError(Code.VALIDATION, message, hint=suggest(metric, file.table.columns))
        cases = file.table.cases
        known = [prefix for sources in self._earlier for prefix in sources.prefixes if prefix.file == file.name]
        longest_first = sorted(known, key=lambda prefix: -prefix.rows)
        start = next((p.rows for p in longest_first if p.rows <= len(cases) and file.prefix(p.rows) == p), 0)
        self._skipped["row counted before"] += start
        for case in islice(cases, start, None):
            if version.startswith(file.version_of(case)):
                self.take([file.scores_of(case, self.window.guards)])
            else:
                self._skipped["row from another version"] += 1
        self.sources.prefixes.append(file.prefix(len(cases)))

    def histograms(self) -> dict[str, Histogram]:
        return {name: guards.histogram(self._scores[name], limit) for name, limit in self.window.guards.items()}

    def notes(self) -> list[str]:
        found = ((count, what.split(" ", 1)) for what, count in self._skipped.most_common(10) if count)
        return [f"Left out: {counted(count, noun)} {why}." for count, (noun, why) in found]
