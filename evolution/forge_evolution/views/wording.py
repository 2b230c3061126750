"""The words and figures that every view of a report shares."""

import json
from collections.abc import Mapping
from typing import Any

from forge.protocol.text import counted
from forge_evolution.records import Proof, short
from forge_evolution.report import Report
from forge_evolution.statistics.decision import MetricResult, SliceResult
from forge_evolution.statistics.spending import MOST_ATTEMPTS


def figures(result: MetricResult | SliceResult) -> tuple[str, str, str, str]:
    """Baseline, Candidate, their difference in points, and its interval."""
    low, high = result.interval
    return f"{result.baseline:.1%}", f"{result.candidate:.1%}", points(result.delta), f"{points(low)} to {points(high)}"


def points(share: float) -> str:
    return f"{share * 100:+z.1f}"


def headings(report: Report) -> tuple[str, str, str, str]:
    return "Baseline", "Candidate", "Difference", f"{report.metrics[report.metric].confidence * 100:g}% interval"


def verdict(word: str) -> str:
    return "No verdict" if word == "error" else word.replace("_", " ").capitalize()


def worst_slices(report: Report) -> list[SliceResult]:
    return sorted(report.slices, key=lambda found: (not found.regressed, found.delta))


def changes(report: Report) -> str:
    return f"{len(report.cases.fixed):,} fixed, {len(report.cases.broken):,} broken"


def effort(report: Report) -> str:
    usage, cases = report.usage, report.cases
    ran = counted(cases.total, "case")
    parts = [f"{cases.run:,} of {ran} (stopped early)" if report.stopped_early else ran]
    if report.model_calls or usage["cached"]:
        parts.append(counted(report.model_calls, "model call"))
    for key, words in (("cached", "saved replies"), ("replayed", "recorded replies")):
        if usage[key]:
            parts.append(f"{usage[key]:,} {words}")
    if usage["cost"]:
        parts.append(f"${usage['cost']:.4f}")
    return ", ".join([*parts, f"{report.seconds:.1f} s"])


def remarks(report: Report) -> list[str]:
    """What a reader should know besides the figures."""
    found = []
    if (sample := report.metrics[report.metric].cases) < report.cases.run:
        found.append(
            f"The overall figures are of {sample:,} random cases. The others ran for a slice, or as must-pass."
        )
    for name, side in (("baseline", report.sides["baseline"]), ("Candidate", report.sides["candidate"])):
        if side.crashes:
            found.append(f"The {name} failed to run {counted(side.crashes, 'time')}, such as {side.first_crash}")
        if side.truncated:
            found.append(
                f"{side.truncated:,} of the {name}'s replies hit the token limit, and were scored as they were."
            )
    for label, ids in (("Failed must-pass", report.cases.failed_must_pass), ("Flaky", report.cases.flaky)):
        if ids:
            found.append(f"{label} cases: {', '.join(ids[:10])}{' and more' if len(ids) > 10 else ''}.")
    if retries := report.usage["retries"]:
        found.append(f"Retried: {', '.join(f'{reason} ({count:,})' for reason, count in retries.items())}.")
    if report.non_reproducible:
        found.append(f"Not reproducible: {'; '.join(report.non_reproducible)}.")
    if report.proof:
        found.append(proof(report.proof))
    if attempts := report.earlier_attempts:
        verdicts = ", ".join(f"{attempt.verdict} as {short(attempt.candidate_id)}" for attempt in attempts[-5:])
        found.append(f"This content was evaluated {counted(len(attempts), 'time')} before: {verdicts}.")
    return found


def proof(demand: Proof) -> str:
    return (
        f"Attempt {demand.attempt} of {MOST_ATTEMPTS} on these cases: it has to show a gain at alpha {demand.alpha:g}, "
        f"its share of {demand.budget:g}."
    )


def case_text(row: Mapping[str, Any]) -> str:
    values = {key: value for key, value in row.get("values", {}).items() if value != row["case"]}
    return " | ".join(f"{key}: {as_text(value)}" for key, value in values.items())


def outcome(entry: Mapping[str, Any]) -> str:
    return f"(failed: {entry['error']})" if "error" in entry else entry["output"] or "(empty)"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def event_detail(payload: Mapping[str, Any]) -> str:
    version = payload.get("to") or payload.get("release", {}).get("content_hash")
    words = [
        f"version {short(version)} is active" if version else None,
        "automatic" if payload.get("automatic") else None,
        payload.get("candidate", {}).get("declared_goal"),
        payload.get("degraded", {}).get("reason"),
        payload.get("reason"),
    ]
    return ": ".join(filter(None, words))
