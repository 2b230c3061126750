"""`forge deny`"""

from typing import Annotated

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say
from forge_evolution import promotion
from forge_evolution.cli.arguments import CandidateId
from forge_evolution.context import Context
from forge_evolution.records import short

app = new_app()


@app.command()
def deny(
    candidate: CandidateId = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="It goes on record.")] = "No reason was given.",
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Refuse a qualified Candidate for good."""
    state = promotion.deny(Context(), candidate, reason=reason, command_id=command_id)
    emit(state.summary()) if json else say(f"Denied Candidate {short(state.id)}.")
