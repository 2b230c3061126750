"""`forge publish`"""

from typing import Annotated

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say
from forge_evolution import exports
from forge_evolution.cli.arguments import Target
from forge_evolution.context import Context
from forge_evolution.records import short

app = new_app()


@app.command()
def publish(
    target: Target,
    stop: Annotated[bool, typer.Option("--stop", help="Publish no more, once the URL is out of forge.toml.")] = False,
    json: Json = False,
) -> None:
    """Put the active version at the target's `publish` URL. Promotions and rollbacks do this themselves."""
    pointer = exports.publish(Context(), target, stop=stop)
    done = "Stopped publishing at" if stop else "Published"
    emit(pointer.to_json()) if json else say(f"{done} version {short(pointer.content_hash)} of '{target}'.")
