"""What the gate found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from forge.protocol.errors import ForgeError
from forge_evolution.report import Report

Status = Literal["rejected", "error", "inconclusive", "qualified", "not_evaluated", "unchanged"]
_WORST_FIRST: tuple[Status, ...] = ("rejected", "error", "inconclusive", "qualified", "not_evaluated")


@dataclass
class Finding:
    verdict: Status = "unchanged"
    reason: str = "Nothing changed."
    notes: list[str] = field(default_factory=list)
    judge_changes: list[str] = field(default_factory=list)
    baseline: Literal["base", "active"] = "base"
    diff: str = ""
    report: Report | None = None
    error: ForgeError | None = None

    def conclude(self, verdict: Status, reason: str) -> None:
        self.verdict, self.reason = verdict, reason

    def mention(self, change: str) -> None:
        """Something that changed and was not evaluated."""
        self.conclude("not_evaluated", change) if self.verdict == "unchanged" else self.notes.append(change)

    def fail(self, error: ForgeError) -> None:
        text = f"{error.message} {error.hint or ''}".strip()
        if self.verdict in ("rejected", "error"):
            self.notes.append(text)
        else:
            self.error = error
            self.conclude("error", text)

    def to_json(self) -> dict[str, Any]:
        return {
            **(self.report.to_json() if self.report else {}),
            "verdict": self.verdict,
            "reason": self.reason,
            "notes": self.notes,
            "judge_changes": self.judge_changes,
            "baseline": self.baseline,
            "error": self.error and self.error.to_json(),
        }


@dataclass(frozen=True)
class Outcome:
    base: str
    targets: dict[str, Finding]
    read: Callable[[str], bytes]
    """Gives a report's artifact by its hash."""

    @property
    def verdict(self) -> Status:
        found = {finding.verdict for finding in self.targets.values()}
        return next((verdict for verdict in _WORST_FIRST if verdict in found), "unchanged")

    @property
    def error(self) -> ForgeError | None:
        """Why there is no verdict, if there is none."""
        errors = (finding.error for finding in self.targets.values() if finding.error)
        return next(errors, None) if self.verdict == "error" else None

    @property
    def changed(self) -> dict[str, Finding]:
        return {name: finding for name, finding in self.targets.items() if finding.verdict != "unchanged"}

    def to_json(self) -> dict[str, Any]:
        targets = {name: finding.to_json() for name, finding in self.targets.items()}
        error = {"error": self.error.to_json()} if self.error else {}
        return {"verdict": self.verdict, "base": self.base, "targets": targets, **error}
