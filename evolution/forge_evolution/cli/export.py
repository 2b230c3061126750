"""`forge export`"""

from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say
from forge.protocol.text import counted
from forge_evolution import exports
from forge_evolution.cli.arguments import Target
from forge_evolution.context import Context
from forge_evolution.records import short

app = new_app()


@app.command()
def export(
    target: Target,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace itself discards unreleased edits.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that Forge has no copy of.")] = False,
    json: Json = False,
) -> None:
    """Write the verified active files into a folder, at their workspace paths."""
    done = exports.export(Context(), target, folder, force=force)
    if json:
        return emit(done.to_json())
    removed = f", and removed {', '.join(done.removed)}" if done.removed else ""
    return say(f"Wrote {counted(len(done.files), 'file')} of version {short(done.content_hash)} to {folder}{removed}.")
