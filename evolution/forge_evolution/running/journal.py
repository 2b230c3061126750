"""Keeps each trial's raw result, in artifacts of bounded size, and tallies what each side met with."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from forge.protocol.canonical import canonical
from forge.store.content import Artifact
from forge.workers.confinement import blotted
from forge_evolution.cases import Case
from forge_evolution.report import RESULTS_FORMAT, Side
from forge_evolution.running.job import SIDES, Job
from forge_evolution.running.runner import MAX_OUTPUT, Output
from forge_evolution.scorers import Scores

CHUNK_BYTES = 4 * 2**20

_HEADER = canonical({"format": RESULTS_FORMAT}) + b"\n"
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class Tally:
    trials: int = 0
    crashes: int = 0
    first_crash: str | None = None
    truncated: int = 0
    models: set[str] = field(default_factory=set)

    def side(self) -> Side:
        return Side(
            models=sorted(self.models), crashes=self.crashes, first_crash=self.first_crash, truncated=self.truncated
        )


def kept_seconds(output: Output) -> float:
    """The verdict rests on the figure that is kept, so that it can be replayed."""
    return round(output.seconds, 4)


class Journal:
    def __init__(self, job: Job) -> None:
        self.tallies = {side: Tally() for side in SIDES}
        self._keep, self._watch = job.keep, job.watch
        self._artifacts: list[Artifact] = []
        self._chunk = bytearray()
        self._variables = {name: os.environ.get(name, "") for name in job.judge.granted("env")}

    def add(self, case: Case, repeat: int, results: dict[str, tuple[Output, Scores]]) -> None:
        row: dict[str, Any] = {"case": case.id, "repeat": repeat}
        for side in SIDES:
            row[side] = self._entry(case, self.tallies[side], *results[side])
        if len({tuple(scores.values.values()) for _, scores in results.values()}) > 1:
            row["values"] = case.values
        self._chunk += _encode(row).encode() + b"\n"
        self._watch(row)
        if len(self._chunk) >= CHUNK_BYTES:
            self.flush()

    def flush(self) -> list[Artifact]:
        if self._chunk:
            self._artifacts.append(self._keep(_HEADER + self._chunk, "application/jsonl"))
            self._chunk.clear()
        return self._artifacts

    def _entry(self, case: Case, tally: Tally, output: Output, scores: Scores) -> dict[str, Any]:
        calls = self._redact(json.dumps(output.calls, ensure_ascii=False))[:MAX_OUTPUT] if output.calls else ""
        entry = {
            "output": self._redact(output.text) or calls,
            "scores": scores.values,
            "seconds": kept_seconds(output),
            "cost": output.cost,
        }
        entry |= {
            key: value
            for key, value in (("tool_calls", calls), ("provider", output.route), ("node", output.node))
            if value
        }
        tally.trials += 1
        if scores.notes:
            entry["notes"] = {name: self._redact(note) for name, note in scores.notes.items()}
        if output.error:
            entry["error"] = self._redact(output.error)
            tally.crashes += 1
            tally.first_crash = tally.first_crash or f"{case.place}: {entry['error']}"
        if any(reply.truncated for reply in output.replies):
            entry["truncated"] = True
            tally.truncated += 1
        tally.models.update(reply.model for reply in output.replies)
        return entry

    def _redact(self, text: str) -> str:
        return blotted(text, self._variables)
