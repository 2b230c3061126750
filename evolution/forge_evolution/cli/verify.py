"""`forge verify`"""

from typing import Annotated

import typer

from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, styled
from forge.protocol.text import counted
from forge_evolution import audit
from forge_evolution.audit import Audit
from forge_evolution.context import Context

app = new_app()


@app.command()
def verify(
    anchor: Annotated[
        str | None, typer.Option(metavar="HASH", help="A hash that an earlier run printed. The log must still hold it.")
    ] = None,
    json: Json = False,
) -> int:
    """Check the log's chain and every hash, and take each decision again from its evidence."""
    found = audit.verify(Context(), anchor)
    emit(found.to_json()) if json else show_audit(found)
    return 0 if found.ok else NO


def show_audit(found: Audit) -> None:
    for problem in found.problems:
        say(styled("Damaged: ", "red"), problem)
    if found.ok and found.revisions:
        say(styled("Verified", "green"), f" {counted(found.revisions, 'workspace revision')}.")
    if found.ok and found.sessions:
        say(styled("Verified", "green"), f" {counted(found.sessions, 'Session')}.")
    if found.ok and (found.events or not found.revisions):
        say(styled("Verified", "green"), f" {counted(found.events, 'event')}. The last has the hash {found.head}")
