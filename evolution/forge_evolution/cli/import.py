"""`forge import`"""

from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say
from forge.protocol.errors import ForgeError
from forge_evolution.cli.target import show_added
from forge_evolution.context import Context
from forge_evolution.promptfoo import import_promptfoo
from forge_evolution.promptfoo.gaps import Gap

app = new_app()


@app.callback()
def import_() -> None:
    """Make a target from another tool's project."""


@app.command()
def promptfoo(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML or JSON config, or its folder.")] = Path(),
    name: Annotated[str | None, typer.Option(help="The target's name. By default, the prompt file's.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="WHICH", help="One of several: number, label or path.")] = None,
    provider: Annotated[str | None, typer.Option(metavar="WHICH", help="One of several: number, label or id.")] = None,
    grader: Annotated[str | None, typer.Option(metavar="ID", help="The model that grades llm-rubric.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="KINDS", help="Import in spite of these gaps, as a refusal lists them.")
    ] = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Make a target, a suite and a policy that pass and fail the same cases. What would be lost needs --accept."""
    kinds = {kind.strip() for option in accept or () for kind in option.split(",")}
    try:
        added = import_promptfoo(
            Context(),
            config,
            name=name,
            prompt=prompt,
            provider=provider,
            grader=grader,
            accept=kinds,
            command_id=command_id,
        )
    except ForgeError as error:
        for gap in error.details.get("gaps", ()):
            say(str(Gap.model_validate(gap)), err=True)
        raise
    emit(added.to_json()) if json else show_added(added)
