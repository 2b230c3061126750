"""`forge status`"""

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, show_next, styled
from forge_evolution import status as standing
from forge_evolution.cli.candidate import show_candidates
from forge_evolution.context import Context
from forge_evolution.records import short

app = new_app()


@app.command()
def status(json: Json = False) -> None:
    """Show the active versions, drift, open Candidates and the next command to type."""
    found = standing.status(Context())
    if json:
        return emit(found.to_json())
    for name, target in found.targets.items():
        origin = f"Candidate {short(target.candidate_id)}, {target.state}" if target.candidate_id else target.state
        say(styled(name), f": version {short(target.content_hash)} is active ({origin})")
        if target.degraded:
            say("  ", styled("Degraded: ", "red"), target.degraded)
        if target.drift:
            more = f" and {len(target.drift) - 5:,} more" if len(target.drift) > 5 else ""
            say("  ", styled("Not released: ", "yellow"), ", ".join(target.drift[:5]), more)
        if target.note:
            say(f"  {target.note}")
        show_candidates(target.open_candidates, "  ")
    for name in found.unregistered:
        say(styled(name), ": not registered yet")
    if not (found.targets or found.unregistered):
        say("There are no targets yet.")
    return show_next(found.next)
