"""`forge release`"""

from forge.cli.shell import NO, Json, exit_status, new_app
from forge.cli.terminal import emit, say, show_next, styled
from forge.protocol.errors import Code
from forge_evolution import releasing
from forge_evolution.cli.arguments import MaxCalls, MaxCost
from forge_evolution.cli.progress import progress
from forge_evolution.context import Context
from forge_evolution.running.job import Options

app = new_app()

_COLOURS = {"promoted": "green", "rejected": "red", "error": "red", "waiting": "yellow", "held": "yellow"}


@app.command()
def release(max_calls: MaxCalls = None, max_cost: MaxCost = None, json: Json = False) -> int:
    """For CI after a merge: evaluate each target that HEAD changes, push, and promote what needs no approval."""
    with progress() as update:
        steps = releasing.release(Context(), Options(max_calls=max_calls, max_cost=max_cost), progress=update)
    if json:
        emit({"targets": {name: step.to_json() for name, step in steps.items()}})
    else:
        for name, step in steps.items():
            say(styled(name), ": ", styled(f"{step.outcome}. ", _COLOURS.get(step.outcome)), step.message)
            show_next(step.next)
    errors = [Code(str(step.error["code"])) for step in steps.values() if step.error]
    return exit_status(errors[0]) if errors else NO * any(step.outcome == "rejected" for step in steps.values())
