"""`forge undo`"""

from forge.cli.checkpoint import here
from forge.cli.restore import show
from forge.cli.shell import Json, new_app

app = new_app()


@app.command()
def undo(json: Json = False) -> int:
    """Go back to before the last change or restore. Repeat it to go further back. The present is saved first."""
    return show(here().undo(), json)
