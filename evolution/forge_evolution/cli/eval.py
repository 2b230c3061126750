"""`forge eval`"""

from typing import Annotated

import typer

from forge.cli.shell import NO, CommandId, Json, new_app
from forge.cli.terminal import emit, show_next
from forge_evolution import evaluation
from forge_evolution.candidates import create_command
from forge_evolution.cli.arguments import (
    AllowBrokenBaseline,
    CandidateId,
    Cluster,
    Full,
    MaxCalls,
    MaxCost,
    NoCache,
    joinable,
)
from forge_evolution.cli.progress import progress
from forge_evolution.context import Context
from forge_evolution.report import Report
from forge_evolution.running.job import Options
from forge_evolution.statistics.decision import Verdict
from forge_evolution.status import next_step
from forge_evolution.views.terminal import show_report

app = new_app("Compare a Candidate with the active version.")


@app.command()
def run(
    candidate: CandidateId = None,
    full: Full = False,
    no_cache: NoCache = False,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    allow_broken_baseline: AllowBrokenBaseline = False,
    cluster: Cluster = None,
    command_id: CommandId = None,
    json: Json = False,
) -> int:
    """Run both versions on the frozen suite, and give the verdict. Exits 0 only if the Candidate qualifies."""
    context = Context()
    options = Options(full, not no_cache, max_calls, max_cost, allow_broken_baseline, cluster=joinable(cluster))
    with progress() as update:
        report = evaluation.evaluate(context, candidate, options, progress=update, command_id=command_id)
    emit(report.to_json()) if json else _show(context, report, 3)
    return 0 if report.verdict is Verdict.QUALIFIED else NO


@app.command()
def show(
    candidate: CandidateId = None,
    examples: Annotated[int, typer.Option(min=0, metavar="N", help="Show N broken and N fixed cases.")] = 10,
    results: Annotated[bool, typer.Option("--results", help="Print every raw result instead, as JSON Lines.")] = False,
    json: Json = False,
) -> None:
    """Show a Candidate's latest report."""
    context = Context()
    report = evaluation.report(context, candidate)
    if results:
        for row in report.rows(context.ledger().artifacts.get):
            emit(row)
    else:
        emit(report.to_json()) if json else _show(context, report, examples)


def _show(context: Context, report: Report, examples: int) -> None:
    ledger = context.ledger()
    show_report(report, ledger.artifacts.get, examples)
    if report.verdict is Verdict.QUALIFIED:
        show_next(next_step(ledger.candidate(report.candidate_id or "")))
    else:
        show_next(f"{'add cases' if report.more_cases else 'edit the files'}, then {create_command(report.target)}")
