"""`forge pull`"""

from forge.cli.shell import Json, exit_status, new_app
from forge.cli.terminal import emit, say, styled
from forge.protocol.errors import Code
from forge.protocol.text import counted
from forge_evolution import sharing
from forge_evolution.cli.arguments import RemoteName
from forge_evolution.context import Context
from forge_evolution.sharing import Synchronized

app = new_app()


@app.command()
def pull(remote: RemoteName = None, json: Json = False) -> int:
    """Take in the team's ledger, verified, and replay your unpushed Candidates and reports on top of it."""
    return conclude(sharing.pull(Context(), remote), json)


def conclude(done: Synchronized, json: bool) -> int:
    if json:
        emit(done.to_json())
    else:
        counts = {"received": done.received, "replayed": done.replayed, "sent": done.sent}
        moved = ", ".join(f"{verb} {counted(count, 'event')}" for verb, count in counts.items() if count)
        say(f"{done.branch} on {done.remote}: {moved or 'nothing new'}.")
        for conflict in done.conflicts:
            say(styled("Conflict: ", "yellow"), conflict)
        if done.kept_at:
            say(f"The team's history stands. Yours is kept in the store, at {done.kept_at}.")
    return exit_status(Code.CONFLICT) if done.conflicts else 0
