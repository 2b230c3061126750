"""`forge promote`"""

from typing import Annotated

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, is_interactive, say, styled
from forge_evolution import promotion
from forge_evolution.cli.arguments import CandidateId, Key
from forge_evolution.cli.confirmation import confirm, show_judge_changes
from forge_evolution.context import Context
from forge_evolution.records import short
from forge_evolution.switching import Switch

app = new_app()


@app.command()
def promote(
    candidate: CandidateId = None,
    approve: Annotated[bool, typer.Option("--approve", help="Record your approval, without asking.")] = False,
    key: Key = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Make a qualified Candidate the active version. Asks at a terminal."""
    context, source = Context(), "flag"
    if candidate is None or (is_interactive() and not approve and not command_id):
        review = confirm(context, candidate, "promote")
        candidate, approve, source = review.state.id, approve or review.lacks_approval, "terminal"
    shown = show_judge_changes if source == "flag" else None
    switch = promotion.promote(
        context, candidate, approve=approve, key=key, source=source, shown=shown, command_id=command_id
    )
    emit(switch.to_json()) if json else show_promoted(switch)


def show_promoted(switch: Switch) -> None:
    how = " automatically, as the policy allows" if switch.automatic else ""
    say(styled("Promoted", "green"), f" Candidate {short(switch.candidate_id or '')}{how}.")
    show_switch(switch)
    say(f'To undo it: forge rollback {switch.target} --reason "..."')


def show_switch(switch: Switch) -> None:
    say(f"'{switch.target}' went from version {short(switch.previous)} to {short(switch.content_hash)}.")
    if switch.published:
        say(f"Published to {switch.published}")
    for label, paths in (("Updated", switch.files.written), ("Removed", switch.files.removed)):
        if paths:
            say(f"{label} {', '.join(paths)}")
    if switch.files.kept:
        say(styled("Left alone, for edits of their own: ", "yellow"), ", ".join(switch.files.kept))
    if switch.problem:
        say(styled("The working files did not follow. ", "yellow"), switch.problem)
    if switch.files.kept or switch.problem:
        say(f"To have the active version's files instead: forge export {switch.target} .")
