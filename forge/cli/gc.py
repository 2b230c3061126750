"""`forge gc`"""

from typing import Annotated

import typer

from forge.cli.checkpoint import here
from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say
from forge.protocol.text import counted

app = new_app()


@app.command()
def gc(
    keep_last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep the N last used. [default: 100]")
    ] = None,
    keep_days: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Keep all that were used this recently. [default: 30]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be dropped.")] = False,
    json: Json = False,
) -> None:
    """Drop the revisions that are past both limits, and pack the store. The ledger and Sessions lose nothing."""
    collected = here().gc(keep_last=keep_last, keep_days=keep_days, dry_run=dry_run)
    dropped = counted(len(collected.dropped), "revision")
    if json:
        emit(collected.to_json())
    elif dry_run:
        say(f"Would drop {dropped} and keep {collected.kept:,}.")
    else:
        before, after = (f"{size / 2**20:,.1f} MB" for size in (collected.bytes_before, collected.bytes_after))
        say(f"Dropped {dropped} and kept {collected.kept:,}. The store went from {before} to {after}.")
