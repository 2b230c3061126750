"""`forge init`"""

from typing import Annotated, Literal

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge.protocol.text import counted
from forge_evolution import targets, workflows
from forge_evolution.context import Context
from forge_evolution.records import short
from forge_evolution.status import status

app = new_app()


@app.command()
def init(
    ci: Annotated[Literal["github", "gitlab"] | None, typer.Option(help="Also write this host's workflows.")] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where CI installs Forge from: git+URL@COMMIT. By default, as here."),
    ] = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Start a workspace, keeping files that exist. Each new target's files become its first active version."""
    context = Context()
    pinned = workflows.pinned_source(source) if ci else ""
    result = targets.init(context, command_id=command_id)
    workflow = workflows.write(context.workspace, ci, pinned) if ci else None
    if json:
        return emit({"root": str(context.workspace.root), **result.to_json(), "ci": workflow and workflow.to_json()})
    if result.adopted:
        say(f"Adopted the team's ledger, with {counted(result.adopted, 'event')}.")
    for path in result.created:
        say(f"Wrote {path}")
    for name, version in result.registered.items():
        say(f"Registered '{name}' at version {short(version)}")
    if workflow:
        say(f"{'Wrote' if workflow.written else 'Kept the existing'} {workflow.path}")
        for note in workflow.notes:
            say(f"  {note}")
        return show_next("commit and push, then edit a prompt in a pull request")
    if not (result.created or result.registered or result.adopted):
        say(f"{context.workspace.root} is a workspace already, and every target is registered.")
    return show_next(status(context).next)
