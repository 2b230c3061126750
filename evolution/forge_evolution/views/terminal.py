"""A report in a terminal."""

from collections.abc import Callable

from forge.cli.terminal import Part, say, styled, table
from forge.protocol.text import clipped
from forge_evolution.report import Report
from forge_evolution.views import wording

COLOURS = {"qualified": "green", "rejected": "red", "inconclusive": "yellow", "error": "red"}
_MOST_SLICES = 12


def show_report(report: Report, read: Callable[[str], bytes], examples: int = 3) -> None:
    say(styled(report.target), f": {wording.effort(report)}")
    say()
    rows: list[tuple[Part, ...]] = [("", *wording.headings(report), "")]
    for name, metric in report.metrics.items():
        rows.append((styled(name), *wording.figures(metric), ""))
        if name == report.metric:
            rows += [
                (f"  {clipped(found.name, 30)}", *wording.figures(found), styled("worse" * found.regressed, "red"))
                for found in wording.worst_slices(report)[:_MOST_SLICES]
            ]
    table(rows, "  ")
    if len(report.slices) > _MOST_SLICES:
        say(f"    These are the worst of {len(report.slices):,} slices. --json has them all.")
    say()
    say(f"  {wording.changes(report)}")
    for kind, found in report.changed_rows(read, examples).items():
        for row in found:
            label = styled(f"{kind:<6}", "red" if kind == "broken" else "green", bold=False)
            before, after = (clipped(wording.outcome(row[side]), 44) for side in ("baseline", "candidate"))
            say("  ", label, f" {clipped(row['case'], 40)}: {before} -> {after}")
            say("         ", styled(clipped(wording.case_text(row), 110), "bright_black", bold=False))
    for remark in wording.remarks(report):
        say(f"  {remark}")
    say()
    say(styled(f"{report.verdict.capitalize()}. ", COLOURS[report.verdict]), report.reason)
