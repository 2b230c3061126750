"""`forge history`"""

from typing import Annotated

import typer

from forge.cli.checkpoint import here, warn_if
from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, styled, table
from forge.protocol.text import clipped, counted
from forge.workspace.revisions.results import short

app = new_app()

SHOWN = 30


@app.command()
def history(
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=1,
            max=10**9,
            metavar="N",
            help=f"Only the newest N. [default: {SHOWN}, or all with --json]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """List the workspace's revisions, newest first. A star marks the one that the files last matched."""
    if json:
        emit(here().history(limit).to_json())
        return
    limit = limit or SHOWN
    found = here().history(limit + 1)
    if not found.revisions:
        say("There are no revisions yet. Make one with `forge checkpoint`.")
    table(
        [
            (
                "*" if one.revision == found.current else " ",
                styled(short(one.revision), "cyan"),
                one.created_at[:19].replace("T", " ") + " UTC",
                counted(one.files, "file"),
                clipped(one.message, 100),
            )
            for one in found.revisions[:limit]
        ]
    )
    if len(found.revisions) > limit:
        say("There are older ones: raise --limit.", err=True)
    warn_if(found.degraded)
