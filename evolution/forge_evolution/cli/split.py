"""`forge split`"""

from typing import Annotated

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge.protocol.text import counted
from forge_evolution.cli.arguments import Target
from forge_evolution.context import Context
from forge_evolution.evolving import splitting

app = new_app()


@app.command()
def split(
    target: Target,
    train: Annotated[float, typer.Option(metavar="SHARE", help="The share of the cases to set aside.")] = 0.5,
    seed: Annotated[int, typer.Option(metavar="N", help="Another one chooses other cases.")] = 0,
    json: Json = False,
) -> None:
    """Set some of a suite's cases aside for `forge evolve` to search on. The rest go on judging."""
    done = splitting.split(Context(), target, train, seed=seed)
    if json:
        return emit(done.to_json())
    say(f"Wrote {counted(done.train, 'case')} to {done.train_file}, and {done.cases:,} to {done.cases_file}.")
    say(f"The suite now names those two, and no longer reads {done.source}.")
    say("The judge has lost cases, so the next promotion needs an approval, and the policy may need a wider margin.")
    return show_next(f"forge evolve {target} --max-calls {4 * done.cases + 100}")
