"""An evaluation's conclusion, with all that it takes to audit it, and the raw results behind it."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Self

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.protocol.records import Record
from forge.store.content import Artifact
from forge.store.repository import storage_errors
from forge_evolution.ledger import Ledger
from forge_evolution.records import Attempt, Attempts, CandidateState, Pin, Proof, short
from forge_evolution.statistics.decision import Check, MetricResult, SliceResult, Verdict

FORMAT = 1
RESULTS_FORMAT = 1


class Cases(Record):
    total: int
    run: int
    fixed: list[str]
    broken: list[str]
    flaky: list[str]
    failed_must_pass: list[str]


class Side(Record):
    """What one version met with, counted in trials."""

    models: list[str]
    """As the servers reported them."""
    crashes: int
    first_crash: str | None
    truncated: int


class Environment(Record):
    forge: str
    python: str
    platform: str
    packages: Artifact
    """The installed distributions of each interpreter that took part."""
    runner: str
    sandbox: str
    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    read_only: tuple[str, ...]
    providers: dict[str, dict[str, Any]]


class Report(Record):
    format: int = FORMAT
    verdict: Verdict
    reason: str
    more_cases: int | None

    target: str
    candidate_id: str | None = None
    content_hash: str
    baseline_ref: str
    judge_ref: str
    question: str
    suite: Pin
    dataset: Pin
    policy: Pin
    thresholds: dict[str, Any]
    proof: Proof | None = None

    method: str
    seed: int
    full: bool
    stopped_early: bool
    cases: Cases
    metric: str
    metrics: dict[str, MetricResult]
    slices: list[SliceResult]
    checks: list[Check]
    results: list[Artifact]

    started_at: str
    seconds: float
    model_calls: int
    usage: dict[str, Any]
    limits: dict[str, float | None]
    environment: Environment
    sides: dict[str, Side]
    environment_differences: list[str]
    non_reproducible: list[str]
    baseline_broken: bool
    earlier_attempts: tuple[Attempt, ...] = ()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with storage_errors("read a report"):
            fields = json.loads(data)
            require_format("A report", fields["format"], FORMAT)
            return cls.model_validate(fields)

    def artifact_hashes(self) -> list[str]:
        return [artifact.hash for artifact in (self.environment.packages, *self.results)]

    def after(self, earlier: Attempts) -> Self:
        """In the light of earlier reports of the same content: asking again can lose a pass, never gain one."""
        changes: dict[str, Any] = {"earlier_attempts": earlier.attempts}
        if self.verdict is Verdict.QUALIFIED and (failure := earlier.standing_failure(self.question)):
            changes["verdict"] = Verdict(failure.verdict)
            changes["reason"] = (
                f"This run passed, but the same content was {failure.verdict} as Candidate "
                f"{short(failure.candidate_id)}, and that stands until the content or the suite changes."
            )
        return self.model_copy(update=changes)

    def rows(self, read: Callable[[str], bytes]) -> Iterator[dict[str, Any]]:
        """One for each trial. `read` gives an artifact by its hash."""
        return map(json.loads, self.lines(read))

    def lines(self, read: Callable[[str], bytes]) -> Iterator[bytes]:
        for artifact in self.results:
            header, *lines = read(artifact.hash).splitlines()
            require_format("A file of results", json.loads(header)["format"], RESULTS_FORMAT)
            yield from lines

    def changed_rows(self, read: Callable[[str], bytes], most: int) -> dict[str, list[dict[str, Any]]]:
        """For up to `most` broken cases and as many fixed ones, a trial that shows the change."""
        wanted = {"broken": set(self.cases.broken), "fixed": set(self.cases.fixed)}
        found: dict[str, list[dict[str, Any]]] = {"broken": [], "fixed": []}
        missing = sum(min(most, len(ids)) for ids in wanted.values())
        # Only a trial whose scores differ keeps its case's values, and most lines need not be parsed.
        rows = (json.loads(line) for line in self.lines(read) if b'"values":' in line)
        while missing and (row := next(rows, None)):
            change = change_in(row, self.metric)
            if change and row["case"] in wanted[change] and len(found[change]) < most:
                wanted[change].remove(row["case"])
                found[change].append(row)
                missing -= 1
        return found


def change_in(row: dict[str, Any], metric: str) -> str | None:
    """Of one trial."""
    change = row["candidate"]["scores"][metric] - row["baseline"]["scores"][metric]
    return "fixed" if change > 0 else "broken" if change else None


def read_report(ledger: Ledger, state: CandidateState) -> Report:
    if state.report is None:
        raise ForgeError(
            Code.VALIDATION,
            f"Candidate {short(state.id)} has no report. {state.reason or ''}".strip(),
            hint=f"Evaluate it: forge eval run {short(state.id)}",
        )
    return Report.from_bytes(ledger.artifacts.get(state.report))
