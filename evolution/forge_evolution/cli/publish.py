"""`forge publish`"""

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say
from forge_evolution import exports
from forge_evolution.cli.arguments import Target
from forge_evolution.context import Context
from forge_evolution.records import short

app = new_app()


@app.command()
def publish(target: Target, json: Json = False) -> None:
    """Put the active version at the target's `publish` URL. Promotions and rollbacks do this themselves."""
    pointer = exports.publish(Context(), target)
    emit(pointer.to_json()) if json else say(f"Published version {short(pointer.content_hash)} of '{target}'.")
