"""`forge init`"""

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge_evolution import targets
from forge_evolution.context import Context
from forge_evolution.records import short
from forge_evolution.status import status

app = new_app()


@app.command()
def init(command_id: CommandId = None, json: Json = False) -> None:
    """Start a workspace, keeping files that exist. Each new target's files become its first active version."""
    context = Context()
    result = targets.init(context, command_id=command_id)
    if json:
        return emit({"root": str(context.workspace.root), **result.to_json()})
    for path in result.created:
        say(f"Wrote {path}")
    for name, version in result.registered.items():
        say(f"Registered '{name}' at version {short(version)}")
    if not (result.created or result.registered):
        say(f"{context.workspace.root} is a workspace already, and every target is registered.")
    return show_next(status(context).next)
