"""`forge verify`"""

from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, styled
from forge.protocol.text import counted
from forge_evolution import audit
from forge_evolution.audit import Audit
from forge_evolution.context import Context

app = new_app()


@app.command()
def verify(json: Json = False) -> int:
    """Check the log's chain, replay it, and check everything that it names against its hash."""
    found = audit.verify(Context())
    emit(found.to_json()) if json else show_audit(found)
    return 0 if found.ok else NO


def show_audit(found: Audit) -> None:
    for problem in found.problems:
        say(styled("Damaged: ", "red"), problem)
    if found.ok:
        say(styled("Verified", "green"), f" {counted(found.events, 'event')}. The last has the hash {found.head}")
