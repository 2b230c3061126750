"""`forge demo`"""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, show_next, styled
from forge.protocol.errors import Code, ForgeError
from forge_evolution import demo as examples
from forge_evolution.candidates import create_command
from forge_evolution.cli.candidate import show_created
from forge_evolution.cli.progress import progress
from forge_evolution.cli.promote import show_promoted
from forge_evolution.cli.rollback import show_rolled_back
from forge_evolution.cli.verify import show_audit
from forge_evolution.controller import Controller
from forge_evolution.records import short
from forge_evolution.statistics.decision import Verdict
from forge_evolution.views.terminal import show_report

app = new_app()

_CHANGES = (
    ("triage", "worse", "Tidy the prompt", "An edit to the prompt that looks harmless"),
    ("triage", "better", "Show an example of each queue", "A better prompt"),
    ("routing", "better", "Route on more keywords", "A change to the routing rules, which run live with no model"),
)


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="A new folder. By default, forge-demo.")] = None,
    starter: Annotated[examples.Starter | None, typer.Option(help="Only set up a target of this kind.")] = None,
    model: Annotated[str | None, typer.Option(help="Ask this model instead of replaying recorded replies.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds the key.")] = None,
    json: Json = False,
) -> int:
    """Run the whole loop on support tickets, in a new workspace that stays there to play with. Needs no key."""
    if not model and (base_url or api_key_env):
        raise ForgeError(Code.VALIDATION, "A live run needs the model's name too.", hint="Add --model NAME.")
    given = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
    live = {key: value for key, value in given.items() if value} if model else None
    if starter:
        return _start(*examples.create_starter(folder, starter, live), json)
    folder = examples.create(folder, live)
    with redirect_stdout(sys.stderr if json else sys.stdout):
        result = _play(folder, model)
    if json:
        emit(result)
    return 0 if result["verified"] else NO


def _start(folder: Path, target: str, json: bool) -> int:
    version = Controller(folder).init().registered[target]
    if json:
        emit({"folder": str(folder.resolve()), "target": target, "content_hash": version})
    else:
        say(f"A workspace in {folder}, where version {short(version)} of '{target}' is active. To change it:")
        say(f"cd {shlex.quote(str(folder))}")
        say(f"cp {examples.version_file(target, 'better')} {examples.EXAMPLES[target].path}")
        show_next(create_command(target))
    return 0


def _play(folder: Path, model: str | None) -> dict[str, Any]:
    controller = Controller(folder, actor="demo")
    say(f"A workspace in {folder}: support tickets, written and labelled by a model, to be sent to the right queue.")
    say(f"Replies come live from {model}." if model else f"Replies were recorded from {examples.RECORDED_MODEL}.")
    _command("init")
    for name, version in controller.init().registered.items():
        say(f"Registered '{name}' at version {short(version)}")
    steps = [_release(controller, number, *change) for number, change in enumerate(_CHANGES, 1)]
    if promoted := [step["target"] for step in steps if step["promoted"]]:
        _heading(f"{len(steps) + 1}. Second thoughts")
        reason = "The support team wants the old version back"
        _command("rollback", promoted[-1], "--reason", reason)
        show_rolled_back(controller.rollback(promoted[-1], reason))
    _command("verify")
    audit = controller.verify()
    show_audit(audit)
    _heading("Your turn")
    say(f"cd {shlex.quote(str(folder))}, edit {examples.EXAMPLES['routing'].path}, and follow `forge status`.")
    return {
        "folder": str(controller.workspace.root),
        "steps": steps,
        "rolled_back": promoted[-1:],
        "verified": audit.ok,
    }


def _release(controller: Controller, number: int, target: str, version: str, goal: str, title: str) -> dict[str, Any]:
    _heading(f"{number}. {title}")
    say(styled(f"$ cp {examples.version_file(target, version)} {examples.EXAMPLES[target].path}", "cyan", bold=False))
    examples.use_version(controller.workspace.root, target, version)
    _command("candidate", "create", target, "--goal", goal)
    state = controller.create_candidate(target, goal)
    show_created(state)
    _command("eval", "run", short(state.id))
    with progress() as update:
        report = controller.evaluate(state.id, progress=update)
    show_report(report, controller.ledger().artifacts.get, examples=1)
    if qualified := report.verdict is Verdict.QUALIFIED:
        _command("promote", short(state.id), "--approve")
        show_promoted(controller.promote(state.id, approve=True, source="demo"))
    return {"target": target, "candidate_id": state.id, "verdict": report.verdict, "promoted": qualified}


def _heading(text: str) -> None:
    say()
    say(styled(f"== {text}"))


def _command(*words: str) -> None:
    say(styled(f"$ forge {shlex.join(words)}", "cyan", bold=False))
