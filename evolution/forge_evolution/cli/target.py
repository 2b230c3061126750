"""`forge target`"""

import json as jsonlib
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import NO_TEMPERATURE
from forge.protocol.text import counted
from forge_evolution.candidates import create_command
from forge_evolution.context import Context
from forge_evolution.drafts import Added
from forge_evolution.onboarding import add_target
from forge_evolution.records import short
lazy from forge_evolution.listing import list_tests

app = new_app()


@app.callback()
def target() -> None:
    """Add something for Forge to release."""


@app.command()
def add(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The prompt, with {{ column }} where a case goes.")],
    cases: Annotated[Path, typer.Option(metavar="FILE", help="CSV, TSV, JSONL, JSON or YAML.")],
    name: Annotated[str | None, typer.Option(help="The target's name. By default, the prompt file's.")] = None,
    model: Annotated[str | None, typer.Option(help="Needed unless the workspace has a default provider.")] = None,
    api: Annotated[Literal["openai", "anthropic"] | None, typer.Option(help="By default, openai.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="By default, the vendor's own.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds the key.")] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A request parameter. temperature is 0 unless given.")
    ] = None,
    expected: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of right answers.")] = None,
    scorer: Annotated[str, typer.Option(metavar="TYPE", help="Such as equals, contains or numeric.")] = "equals",
    slice_by: Annotated[str | None, typer.Option(metavar="COLUMN", help="None of its values may get worse.")] = None,
    rule: Annotated[
        Literal["non_inferior", "no_new_failures", "improve"] | None,
        typer.Option(help="By default, the one that fits the number of cases."),
    ] = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Make a target, a suite and a policy from a prompt and a file of cases. The prompt becomes the active version."""
    given = {"api": api or "openai", "base_url": base_url, "model": model, "api_key_env": api_key_env}
    if not model and any((api, base_url, api_key_env, param)):
        raise ForgeError(Code.VALIDATION, "The model's options need its name too.", hint="Add --model NAME.")
    steady = {} if NO_TEMPERATURE.search(model or "") else {"temperature": 0}
    params = {**steady, **dict(map(_parameter, param or ()))}
    provider = {key: value for key, value in given.items() if value} | {"params": params} if model else None
    added = add_target(
        Context(),
        path,
        cases,
        name=name,
        provider=provider,
        expected=expected,
        scorer=scorer,
        slice_by=slice_by,
        rule=rule,
        command_id=command_id,
    )
    emit(added.to_json()) if json else show_added(added)


@app.command()
def tests(target: Annotated[str, typer.Argument(metavar="TARGET")], json: Json = False) -> None:
    """Run a target's tests on its working files, and list them in its suite's cases file."""
    listed = list_tests(Context(), target)
    if json:
        return emit(listed.to_json())
    say(f"{listed.file} lists {counted(listed.tests, 'test')}.")
    for title, names in (
        ("Added", listed.added),
        ("Not passing", listed.failing),
        ("Skipped, so not added", listed.skipped),
    ):
        if names:
            say(f"  {title}: {', '.join(names[:10])}{f' and {len(names) - 10:,} more' if names[10:] else ''}")
    return None


def show_added(added: Added) -> None:
    say(f"Added '{added.target}' with {counted(added.cases, 'case')}. Version {short(added.content_hash)} is active.")
    for note in added.notes:
        say(f"  {note}")
    say(f"Wrote {', '.join(added.written)}")
    say(f"Now edit {added.paths[0]}.")
    show_next(create_command(added.target))


def _parameter(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals) or value == "null":
        raise ForgeError(Code.VALIDATION, f"--param {text} is not KEY=VALUE.", hint="Write --param max_tokens=50.")
    try:
        return key, jsonlib.loads(value)
    except ValueError:
        return key, value
