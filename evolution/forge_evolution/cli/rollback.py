"""`forge rollback`"""

from typing import Annotated

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, styled
from forge_evolution import rollback as reverting
from forge_evolution.cli.arguments import Target
from forge_evolution.cli.promote import show_switch
from forge_evolution.context import Context
from forge_evolution.switching import Switch

app = new_app()


@app.command()
def rollback(
    target: Target,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="It goes on record.")],
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="An earlier version, or its Candidate.")] = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Go back one version, whole: files added since are removed. Repeat it to go further."""
    switch = reverting.rollback(Context(), target, reason, to=to, command_id=command_id)
    emit(switch.to_json()) if json else show_rolled_back(switch)


def show_rolled_back(switch: Switch) -> None:
    say(styled("Rolled back.", "green"))
    show_switch(switch)
    if switch.affected_sessions:
        say(f"Cancelled and closed the Sessions that used it: {', '.join(switch.affected_sessions)}")
    if switch.revert:
        say(f"If your main branch holds the withdrawn text, revert it: {switch.revert}")
