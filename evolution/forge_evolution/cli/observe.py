"""`forge observe`"""

from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import NO, CommandId, Json, new_app
from forge.cli.terminal import emit, say, styled
from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import counted
from forge_evolution import observation
from forge_evolution.cli.arguments import MaxCalls, MaxCost
from forge_evolution.cli.progress import progress
from forge_evolution.cli.rollback import show_rolled_back
from forge_evolution.context import Context
from forge_evolution.observation import Observed
from forge_evolution.records import short
from forge_evolution.running.job import Options

app = new_app()


@app.command()
def observe(
    target: Annotated[str | None, typer.Argument(metavar="TARGET", help="Left out, every target.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="PATH", help="More results, as JSONL or CSV.")] = None,
    version: Annotated[str | None, typer.Option(metavar="HASH", help="What produced rows with no `version`.")] = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="Also run the active version on its suite afresh.")] = False,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    command_id: CommandId = None,
    json: Json = False,
) -> int:
    """Count production results. A guard that fires rolls back and exits 1; a window that passes accepts."""
    context = Context()
    options = Options(max_calls=max_calls, max_cost=max_cost) if rerun else None
    if target is None and (file or command_id):
        raise ForgeError(Code.VALIDATION, "--file and --command-id are for one target.", hint="Name it.")
    found, errors = {}, []
    for name in [target] if target else context.ledger().target_names():
        try:
            with progress() as update:
                found[name] = observation.observe(
                    context, name, file=file, version=version, rerun=options, progress=update, command_id=command_id
                )
        except ForgeError as error:
            # One target's trouble must not keep another's guard from firing.
            errors.append(error)
        else:
            if not json:
                _show(found[name])
    for later in errors[1:]:
        say(styled("Error: ", "red"), later.message, err=True)
    if errors:
        raise errors[0]
    if json:
        emit(found[target].to_json() if target else {"targets": {name: one.to_json() for name, one in found.items()}})
    return NO * any(one.state == "rolled_back" for one in found.values())


def _show(found: Observed) -> None:
    if not found.guards:
        return say(
            styled(found.target), f": version {short(found.content_hash)} is {found.state}, with no open window."
        )
    say(styled(found.target), f": {counted(found.new_results, 'new result')} of version {short(found.content_hash)}")
    for reading in found.guards:
        say(f"  {reading.describe()}", styled(": the guard fired" * reading.fired, "red"))
    for note in found.notes:
        say(f"  {note}")
    if found.rollback:
        show_rolled_back(found.rollback)
    elif found.state == "accepted":
        say(styled("Accepted. ", "green"), "Its window passed with every guard holding.")
    elif found.state == "observing":
        needs = f"{counted(found.results_needed or 0, 'result')} within each guard"
        say(f"Still observing. To be accepted it needs {needs}, and to last until {found.ends_at}.")
    return None
