"""`forge evolve`"""

from functools import partial
from typing import Annotated, Literal

import typer

from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, show_next, styled
from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import counted
from forge_evolution.cli.arguments import Full, Target
from forge_evolution.cli.progress import phases
from forge_evolution.cli.promote import show_promoted
from forge_evolution.context import Context
from forge_evolution.evolving.evolve import Evolved, Plan, evolve
from forge_evolution.evolving.few_shot import FewShot
from forge_evolution.evolving.search import Proposer
from forge_evolution.records import short
from forge_evolution.statistics import Verdict
from forge_evolution.views.terminal import show_report
lazy from forge_evolution.evolving.agent import Agent
lazy from forge_evolution.evolving.program import Program

app = new_app()


@app.command("evolve")
def evolve_(
    target: Target,
    max_calls: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most model calls, search and proof together.")
    ],
    proposer: Annotated[Literal["gepa", "few-shot", "agent"] | None, typer.Option(help="By default, gepa.")] = None,
    command: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A proposer of your own, run in a sandbox.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that the proposer asks. By default, the suite's.")
    ] = None,
    proof_calls: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Calls kept for the proof. By default, enough for every case."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="By default, the attempt's number.")] = None,
    goal: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the Candidate is for. It goes on record.")
    ] = None,
    no_promote: Annotated[bool, typer.Option("--no-promote", help="Stop at the verdict.")] = False,
    full: Full = False,
    json: Json = False,
) -> int:
    """Search for a better version on the train cases, prove it on the others, and promote it if the policy allows.

    Exits 0 only if a Candidate qualifies. After an interruption, run it again.
    """
    context = Context()
    chosen: Proposer | None = FewShot() if proposer == "few-shot" else Agent() if proposer == "agent" else None
    if command is not None:
        if proposer:
            raise ForgeError(Code.VALIDATION, "--command is a proposer itself.", hint="Leave --proposer out.")
        chosen = Program(command, context.folder)
    plan = Plan(max_calls, chosen, provider, proof_calls, seed, goal, not no_promote, full)
    with phases("calls") as update:
        evolved = evolve(context, target, plan, say=partial(say, err=True), progress=update)
    emit(evolved.to_json()) if json else _show(context, evolved)
    return 0 if evolved.verdict is Verdict.QUALIFIED else NO


def _show(context: Context, evolved: Evolved) -> None:
    if gain := evolved.train:
        say(f"On {counted(gain.cases, 'train case')}: {gain.baseline:.1%} before, {gain.candidate:.1%} after.")
    if evolved.report:
        show_report(evolved.report, context.ledger().artifacts.get)
    else:
        say(styled("No Candidate. ", "yellow"), evolved.reason)
    left = f"{counted(evolved.attempts_left, 'attempt')} left on these cases"
    say(f"{counted(evolved.model_calls, 'model call')} in all. {left}.")
    identifier = short(evolved.candidate_id or "")
    if evolved.promotion:
        show_promoted(evolved.promotion)
        say(f"To see what changed: forge candidate diff {identifier}")
    elif evolved.why_not_promoted:
        say(f"It is not promoted, because {evolved.why_not_promoted}.")
        show_next(f"forge promote {identifier}")
    elif evolved.attempts_left:
        say("To try again, raise --max-calls, or choose another --proposer, --provider or --seed.")
    else:
        say("The cases are used up. Replace them with new ones before the next search.")
