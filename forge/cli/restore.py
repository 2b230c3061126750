"""`forge restore`"""

from typing import Annotated

import typer

from forge.cli.checkpoint import from_here, here, name_paths
from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, styled
from forge.workspace.revisions import Restored
from forge.workspace.revisions.results import short

app = new_app()


@app.command()
def restore(
    revision: Annotated[str, typer.Argument(metavar="[REV]", help="An id from `forge history`.")] = "latest",
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Only these files or folders.")] = None,
    json: Json = False,
) -> int:
    """Bring back a revision. The present is saved first, and what is ignored or unsaved is left alone."""
    return show(here().restore(revision, from_here(paths)), json)


def show(restored: Restored, json: bool) -> int:
    if json:
        emit(restored.to_json())
    else:
        say(
            "Restored " if restored.complete else "Restored only part of ",
            styled(short(restored.revision), "cyan"),
            f": {len(restored.written):,} written, {len(restored.removed):,} removed.",
        )
        name_paths("Left alone", restored.kept)
        name_paths("Not restored", restored.blocked)
        if restored.blocked:
            say("Move what is in the way, and run it again.", err=True)
        if restored.written or restored.removed:
            say("To get back what was there: ", styled(f"forge restore {short(restored.previous)}", "cyan"))
    return 0 if restored.complete else NO
