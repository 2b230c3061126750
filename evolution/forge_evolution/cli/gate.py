"""`forge gate`"""

import os
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import NO, Json, exit_status, new_app
from forge.cli.terminal import emit, say, styled
from forge_evolution.cli.arguments import AllowBrokenBaseline, Cluster, Full, MaxCalls, MaxCost, NoCache, joinable
from forge_evolution.cli.progress import progress
from forge_evolution.context import Context
from forge_evolution.gate import check
from forge_evolution.gate.outcome import Outcome
from forge_evolution.running.job import Options
from forge_evolution.views import wording
from forge_evolution.views.terminal import COLOURS, show_report

app = new_app()


@app.command()
def gate(
    base: Annotated[
        str, typer.Option(metavar="REV", help="The commit that the judge comes from, such as origin/main.")
    ],
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained report.")] = None,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="Where the ledger is. By default, origin.")] = None,
    full: Full = False,
    no_cache: NoCache = False,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    allow_broken_baseline: AllowBrokenBaseline = False,
    cluster: Cluster = None,
    json: Json = False,
) -> int:
    """Check the working tree's targets with the base commit's judge. Exits 0 only if each changed one qualifies."""
    options = Options(full, not no_cache, max_calls, max_cost, allow_broken_baseline, cluster=joinable(cluster))
    with progress() as update:
        outcome = check.gate(Context(), base, options, remote=remote, progress=update)
    for view, path in (("markdown", markdown), ("junit", junit), ("html", html)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The change may have put a link there, to have some other file overwritten.
            if path.is_symlink() and not path.is_relative_to("/dev"):
                path.unlink()
            path.write_text(_render(view, outcome), encoding="utf-8")
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(_render("markdown", outcome))
    emit(outcome.to_json()) if json else _show(outcome)
    return exit_status(outcome.error.code) if outcome.error else NO * (outcome.verdict in ("rejected", "inconclusive"))


def _render(view: str, outcome: Outcome) -> str:
    return str(import_module(f"forge_evolution.views.{view}").render(outcome))


def _show(outcome: Outcome) -> None:
    for name, finding in outcome.changed.items():
        if finding.report:
            show_report(finding.report, outcome.read)
        if finding.error or not finding.report:
            verdict = styled(f"{wording.verdict(finding.verdict)}. ", COLOURS.get(finding.verdict))
            say(styled(name), ": ", verdict, finding.reason)
        for note in finding.notes:
            say(styled(note, "yellow", bold=False))
        say()
    if not outcome.changed:
        say("No target changed.")
    elif len(outcome.changed) > 1:
        say("In all: ", styled(wording.verdict(outcome.verdict), COLOURS.get(outcome.verdict)))
