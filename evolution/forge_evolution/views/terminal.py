"""A report in a terminal."""

from collections.abc import Callable

from forge.cli.terminal import Part, say, styled, table
from forge.protocol.text import clipped
from forge_evolution.report import Report
from forge_evolution.views import wording

_COLOURS = {"qualified": "green", "rejected": "red", "inconclusive": "yellow"}
_MOST_SLICES = 12


def show_report(report: Report, read: Callable[[str], bytes], examples: int = 3) -> None:
    say(styled(report.target), f": {wording.effort(report)}")
    say()
    rows: list[tuple[Part, ...]] = [("", *wording.headings(report), "")]
    for name, metric in report.metrics.items():
        rows.append((styled(name), *wording.figures(metric), ""))
        if name == report.metric:
            worst_first = sorted(report.slices, key=lambda found: (not found.regressed, found.delta))
            rows += [
                (f"  {clipped(found.name, 30)}", *wording.figures(found), styled("worse" * found.regressed, "red"))
                for found in worst_first[:_MOST_SLICES]
            ]
    table(rows, "  ")
    if len(report.slices) > _MOST_SLICES:
        say(f"    These are the worst of {len(report.slices):,} slices. --json has them all.")
    say()
    say(f"  {len(report.cases.fixed):,} fixed, {len(report.cases.broken):,} broken")
    for kind, found in report.changed_rows(read, examples).items():
        for row in found:
            label = styled(f"{kind:<6}", "red" if kind == "broken" else "green", bold=False)
            before, after = (clipped(wording.outcome(row[side]), 44) for side in ("baseline", "candidate"))
            say("  ", label, f" {clipped(row['case'], 40)}: {before} -> {after}")
            say("         ", styled(clipped(wording.case_text(row), 110), "bright_black", bold=False))
    for remark in wording.remarks(report):
        say(f"  {remark}")
    say()
    say(styled(f"{report.verdict.capitalize()}. ", _COLOURS[report.verdict]), report.reason)
