"""`forge diff`"""

from typing import Annotated

import typer

from forge.cli.checkpoint import from_here, here, warn_if
from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, show_diff, styled
from forge.workspace.revisions.journal import LATEST

app = new_app()

_COLOURS = {"added": "green", "removed": "red", "modified": "yellow"}


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="[A]", help="A revision.")] = LATEST,
    new: Annotated[str | None, typer.Argument(metavar="[B]", help="Another one. [default: the present]")] = None,
    paths: Annotated[list[str] | None, typer.Option("--path", metavar="PATH", help="Only this file or folder.")] = None,
    names: Annotated[bool, typer.Option("--names", help="List the paths without their lines.")] = False,
    json: Json = False,
) -> None:
    """Compare two revisions, or one with the present."""
    workspace = here()
    changes = workspace.diff(old, new, from_here(paths), patches=not names)
    degraded = workspace.history(0).degraded
    if json:
        emit({"changes": [change.to_json() for change in changes], "degraded": degraded and degraded.to_json()})
        return
    for change in changes:
        modes = [mode for mode in dict.fromkeys((change.old_mode, change.new_mode)) if mode]
        notes = [" to ".join(modes)] if len(modes) > 1 or "left out" in modes else []
        if not names and change.patch is None and not change.path.endswith("/") and "left out" not in modes:
            notes.append("binary or large")
        say(
            styled(f"{change.status:<9}", _COLOURS[change.status]),
            styled(change.path),
            *(f" ({note})" for note in notes),
        )
        show_diff(change.patch or "")
    if not changes:
        say("No differences.")
    warn_if(degraded)
