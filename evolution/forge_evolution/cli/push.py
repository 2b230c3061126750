"""`forge push`"""

from forge.cli.shell import Json, new_app
from forge_evolution import sharing
from forge_evolution.cli.arguments import RemoteName
from forge_evolution.cli.pull import conclude
from forge_evolution.context import Context

app = new_app()


@app.command()
def push(remote: RemoteName = None, json: Json = False) -> int:
    """Share the ledger as a branch of your git remote. From then on, decisions count only once they land there."""
    return conclude(sharing.push(Context(), remote), json)
