"""Reads production results, so that each is counted once, and only for the version that produced it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
from forge_evolution.cases import Case, CaseTable, read_cases
from forge_evolution.cases.columns import column_key
from forge_evolution.cases.files import MAX_BYTES
from forge_evolution.records import Histogram, Window

FORMAT = 1
_READERS, _READ_AHEAD = 8, 64


class Prefix(Record):
    """The first rows of a file that are from one version. The file may have grown since."""

    file: str
    rows: int
    hash: str

    @classmethod
    def of(cls, file: str, rows: Sequence[Case]) -> Prefix:
        hasher = blake3()
        for row in rows:
            hasher.update(json.dumps(row.values, sort_keys=True).encode())
        return cls(file=file, rows=len(rows), hash=hasher.hexdigest())


class Sources(Record):
    format: int = FORMAT
    names: list[str] = Field(default_factory=list)
    prefixes: list[Prefix] = Field(default_factory=list)


class ResultFile:
    def __init__(self, path: Path, root: Path, version: str | None) -> None:
        name = str(path.relative_to(root) if path.is_relative_to(root) else path)
        if not path.is_file():
            raise ForgeError(Code.VALIDATION, f"{name} is not a file.", hint="Check the path.")
        with path.open("rb") as opened:
            data = opened.read(MAX_BYTES + 1)
        has_lines = len(data) <= MAX_BYTES and path.suffix.lower() in (".jsonl", ".ndjson")
        if has_lines and not data.rstrip(b" \t").endswith((b"\n", b"\r", b"}")):
            # An application is still writing the last line.
            data = data[: data.rfind(b"\n") + 1]
        self._version = version
        self.table = read_cases(data, name, with_ids=False) if data.strip() else CaseTable(name, (), [])
        self.columns = {column_key(column): column for column in self.table.columns}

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
            if not re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", text, re.ASCII) or float(text) > 1:
                hint = "A score is a number from 0 to 1, true or false. None of the file was counted."
                raise ForgeError(Code.VALIDATION, f"{case.place}: {metric} is '{str(value)[:40]}'.", hint=hint)
            scores[metric] = float(text)
        return scores


class Batch:
    """The results that a window has not seen yet."""

    def __init__(self, window: Window, earlier: Iterable[bytes]) -> None:
        self.window, self.sources, self.count = window, Sources(), 0
        self.errors: list[ForgeError] = []
        self._earlier = list(map(Sources.model_validate_json, earlier))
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
        names = [n for n in inbox.names(folder) if n.endswith(".jsonl") and n >= first and n not in counted_names]
        with ThreadPoolExecutor(_READERS) as pool:
            for start in range(0, len(names), _READ_AHEAD):
                reads = {
                    name: pool.submit(inbox.read, f"{folder}/{name}") for name in names[start : start + _READ_AHEAD]
                }
                for name, read in reads.items():
                    try:
                        with self.deferring():
                            self.take(decode_batch(read.result() or b"", f"{inbox.url}/{folder}/{name}"))
                            self.sources.names.append(name)
                    except ValueError, RecursionError:
                        self._skipped[f"file in {inbox.url}/{folder} with no readable results"] += 1

    def take_file(self, file: ResultFile, version: str) -> None:
        name, cases = file.table.file, file.table.cases
        if cases and not any(column_key(metric) in file.columns for metric in self.window.guards):
            metric = next(iter(self.window.guards))
            message = f"{name} has no column '{metric}', nor one for any other guard."
            raise ForgeError(Code.VALIDATION, message, hint=suggest(metric, file.table.columns))
        rows = [case for case in cases if version.startswith(file.version_of(case))]
        known = [prefix for sources in self._earlier for prefix in sources.prefixes if prefix.file == name]
        seen = max(known, key=lambda prefix: prefix.rows, default=Prefix.of(name, []))
        if rows and Prefix.of(name, rows[: seen.rows]) != seen:
            raise ForgeError(
                Code.VALIDATION,
                f"{name} no longer starts with the {counted(seen.rows, 'row')} that were counted from it.",
                hint="So it is unclear which rows are new. Only append to a file, or put new rows under a new name.",
            )
        scores = [file.scores_of(row, self.window.guards) for row in rows[seen.rows :]]
        self.take(scores)
        self.sources.prefixes.append(Prefix.of(name, rows))
        self._skipped["row counted before"] += len(rows) - len(scores)
        self._skipped["row from another version"] += len(cases) - len(rows)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """One source's trouble must not keep the others' results from firing a guard."""
        try:
            yield
        except ForgeError as error:
            self.errors.append(error)

    def histograms(self) -> dict[str, Histogram]:
        return {name: guards.histogram(self._scores[name], limit) for name, limit in self.window.guards.items()}

    def notes(self) -> list[str]:
        found = ((count, what.split(" ", 1)) for what, count in self._skipped.most_common(10) if count)
        left_out = [f"Left out: {counted(count, noun)} {why}." for count, (noun, why) in found]
        return left_out + [error.message for error in self.errors[:10]]
