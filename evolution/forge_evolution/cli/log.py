"""`forge log`"""

from typing import Annotated

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, styled
from forge_evolution import audit
from forge_evolution.context import Context
from forge_evolution.records import short
lazy from forge_evolution.views.wording import event_detail

app = new_app()


@app.command()
def log(
    target: Annotated[str | None, typer.Argument(metavar="TARGET", help="Only this target's events.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N.")] = None,
    json: Json = False,
) -> None:
    """Show the ledger's events, oldest first."""
    for event in audit.log(Context(), target, limit):
        if json:
            emit(event)
        else:
            payload = event["payload"]
            subject = " ".join(filter(None, [payload.get("target"), short(event["candidate_id"] or "")]))
            when = event["occurred_at"][:19].replace("T", " ")
            kind = styled(f"{event['kind']:<22}")
            say(
                f"{event['seq']:>4}  {when}  ",
                kind,
                f" {subject}  {payload.get('actor', '')}  {event_detail(payload)}".rstrip(),
            )
