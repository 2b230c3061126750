"""Evidence as HTML: the gate's report, which is one file with no script, and the parts of it that the page shows."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from minijinja import Environment

from forge.protocol.text import visible
from forge_evolution.gate.outcome import Finding, Outcome
from forge_evolution.records import short
from forge_evolution.report import Report, change_in
from forge_evolution.views import wording

_MOST_EXAMPLES, _MOST_SLICES, _MOST_LINES, _MOST_CHARACTERS = 100, 100, 2000, 4000


def render(outcome: Outcome) -> str:
    return _fill(
        "report.html",
        style=files("forge.web").joinpath("static", "evidence.css").read_text(encoding="utf-8"),
        verdict=outcome.verdict,
        title=wording.verdict(outcome.verdict),
        base=short(outcome.base),
        targets=[_target(name, finding, outcome) for name, finding in outcome.changed.items()],
    )


def figures(report: Report, link: str) -> str:
    """Each slice leads to its cases, at `link`."""
    return _fill("figures.html", target=_plot(report), link=link)


def cases(rows: Iterable[dict[str, Any]], metric: str) -> str:
    return _fill("cases.html", cases=[_case(row, metric) for row in rows])


def _fill(template: str, **values: Any) -> str:
    # The name's suffix is what turns escaping on.
    environment = Environment(loader=lambda name: files(__package__).joinpath(name).read_text(encoding="utf-8"))
    return environment.render_template(template, **values)


def _target(name: str, finding: Finding, outcome: Outcome) -> dict[str, Any]:
    lines = finding.diff.split("\n")[:-1]
    view: dict[str, Any] = {
        "name": name,
        "verdict": finding.verdict,
        "title": wording.verdict(finding.verdict),
        "reason": visible(finding.reason),
        "notes": list(map(visible, [*finding.notes, *(wording.remarks(finding.report) if finding.report else ())])),
        "diff": [_block(line) for line in lines[:_MOST_LINES] if not line.startswith(("diff --git", "index "))],
        "more_lines": max(0, len(lines) - _MOST_LINES),
    }
    if report := finding.report:
        view |= _plot(report)
        view["groups"] = [
            {
                "kind": kind,
                "total": len(getattr(report.cases, kind)),
                "cases": [_case(row, report.metric) for row in rows],
            }
            for kind, rows in report.changed_rows(outcome.read, _MOST_EXAMPLES).items()
        ]
    return view


def _plot(report: Report) -> dict[str, Any]:
    """Each interval as percentages of one axis, which has 0 in its middle."""
    results: list[tuple[str, Any, bool]] = []
    for name, metric in sorted(report.metrics.items(), key=lambda item: item[0] != report.metric):
        results.append((name, metric, False))
        if name == report.metric:
            results += [(found.name, found, True) for found in wording.worst_slices(report)[:_MOST_SLICES]]
    rule, margin = report.thresholds["rule"], report.thresholds["margin"]
    if report.proof and rule != "improve":
        rule, margin = "improve", 0
    bar = {"improve": margin, "non_inferior": -margin}.get(rule)
    reach = 1.08 * max(0.01, abs(bar or 0), *(abs(end) for _, result, _ in results for end in result.interval))

    def place(value: float) -> float:
        return round(50 + 50 * value / reach, 2)

    rows = [
        {
            "name": visible(name),
            "slice": is_slice,
            "query": urlencode({"slice": name}, errors="replace"),
            "cases": result.cases,
            "figures": wording.figures(result),
            "tone": "worse" if result.interval[1] < 0 else "better" if result.interval[0] > 0 else "even",
            "regressed": is_slice and result.regressed,
            "ends": [place(end) for end in result.interval],
            "point": place(result.delta),
            "bar": place(bar) if bar is not None and name == report.metric and not is_slice else None,
        }
        for name, result, is_slice in results
    ]
    return {
        "effort": wording.effort(report),
        "headings": wording.headings(report),
        "rows": rows,
        "bar": None if bar is None else wording.points(bar),
        "more_slices": max(0, len(report.slices) - _MOST_SLICES),
    }


def _case(row: dict[str, Any], metric: str) -> dict[str, Any]:
    values = [
        (visible(key), _block(wording.as_text(value)))
        for key, value in row.get("values", {}).items()
        if value != row["case"]
    ]
    change = change_in(row, metric)
    tones = {"broken": ("added", "removed"), "fixed": ("removed", "added"), None: ("", "")}[change]
    sides = [
        {
            "text": _block(wording.outcome(entry)),
            "scores": visible(", ".join(f"{name} {score:.3g}" for name, score in entry["scores"].items())),
            "notes": list(map(_block, entry.get("notes", {}).values())),
            # A reply with no text has its calls in the place of one.
            "calls": _block(entry.get("tool_calls", "")) if entry.get("tool_calls") != entry["output"] else "",
            "tone": tone,
        }
        for entry, tone in zip((row["baseline"], row["candidate"]), tones, strict=True)
    ]
    return {"id": visible(row["case"]), "change": change, "columns": values, "sides": sides}


def _block(text: str) -> str:
    shown = "\n".join(map(visible, text[:_MOST_CHARACTERS].split("\n")))
    return shown + "…" * (len(text) > _MOST_CHARACTERS)
