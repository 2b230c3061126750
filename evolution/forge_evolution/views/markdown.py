"""The gate's summary for a pull request."""

import re
from collections.abc import Callable, Iterator

from forge.protocol.text import clipped, visible
from forge_evolution.gate.outcome import Finding, Outcome
from forge_evolution.report import Report
from forge_evolution.views import wording

_MARKS = {"qualified": "✅", "rejected": "❌", "inconclusive": "❔", "error": "⚠️", "not_evaluated": "⏭️"}
_MOST_SLICES, _MOST_EXAMPLES = 12, 5
# GitHub refuses a comment of over 65,536 characters.
_MOST_CHARACTERS = 60_000


def render(outcome: Outcome) -> str:
    text = f"## Forge: {wording.verdict(outcome.verdict)}\n\n"
    if not outcome.changed:
        return f"{text}No target changed.\n"
    headings = {name: f"{_heading(name, finding)}\n" for name, finding in outcome.changed.items()}
    room = _MOST_CHARACTERS - len(text) - sum(map(len, headings.values()))
    for name, finding in outcome.changed.items():
        section = "\n".join(_section(name, finding, outcome.read))
        if (extra := len(section) - len(headings[name])) <= room:
            text, room = text + section, room - extra
        else:
            text += headings[name]
    return text


def _heading(name: str, finding: Finding) -> str:
    return f"### {_MARKS[finding.verdict]} {_code(name)}: {wording.verdict(finding.verdict)}\n"


def _section(name: str, finding: Finding, read: Callable[[str], bytes]) -> Iterator[str]:
    yield _heading(name, finding)
    yield f"{_prose(finding.reason)}\n"
    if finding.report:
        yield from _figures(finding.report)
    for note in [*finding.notes, *(wording.remarks(finding.report) if finding.report else ())]:
        yield f"- {_prose(note)}"
    yield ""
    if finding.report:
        yield from _examples(finding.report, read)
    yield ""


def _figures(report: Report) -> Iterator[str]:
    yield _row("Metric", *wording.headings(report))
    yield _row(":--", *["--:"] * 4)
    for name, metric in report.metrics.items():
        yield _row(_code(name), *wording.figures(metric))
        for found in wording.worst_slices(report)[:_MOST_SLICES] if name == report.metric else ():
            yield _row(f"↳ {_code(found.name, 40)}{' **worse**' * found.regressed}", *wording.figures(found))
    yield f"\n{wording.changes(report)}. {wording.effort(report)}.\n"


def _examples(report: Report, read: Callable[[str], bytes]) -> Iterator[str]:
    for kind, rows in report.changed_rows(read, _MOST_EXAMPLES).items():
        if rows:
            total = len(getattr(report.cases, kind))
            yield f"<details><summary>{kind.capitalize()} cases: {len(rows)} of {total:,}</summary>\n"
            yield _row("Case", "Input", "Baseline", "Candidate")
            yield _row(*[":--"] * 4)
            for row in rows:
                outputs = (wording.outcome(row[side]) for side in ("baseline", "candidate"))
                yield _row(*map(_code, (row["case"], wording.case_text(row), *outputs)))
            yield "\n</details>\n"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _code(text: str, most: int = 160) -> str:
    """Hosts make no link, mention or emoji inside <code>."""
    return f"<code>{_escape(clipped(text, most))}</code>"


def _prose(text: str) -> str:
    """A sentence may quote an output or a file name. Any word that a host could act on is set as code."""
    words = visible(clipped(text, 2000)).split(" ")
    plain = re.compile(r"""[('"]?([^\W_]+(['-][^\W_]+)*|[+-]?\d[\d.,]*%?)?['")]*[.,:;?]?""")
    return " ".join(word if plain.fullmatch(word) else _code(word, 2000) for word in words)


def _escape(text: str) -> str:
    return re.sub(r"""[!-&*+\-./:<->@\[-`{-~)]""", lambda found: f"&#{ord(found[0])};", visible(text))
