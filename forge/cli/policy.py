"""`forge policy`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import NO, Json, new_app
from forge.cli.terminal import emit, say, styled, table
from forge.tools import script
from forge.tools.policy import judge
from forge.workspace.config import Config
from forge.workspace.layout import Workspace

app = new_app()

_OUTCOMES = {
    None: ("No rule settles it", None, "it runs in the sandbox."),
    "allow": ("allow", "green", "it runs in the sandbox without asking."),
    "prompt": ("prompt", "yellow", "a person must approve it."),
    "forbidden": ("forbidden", "red", "it never runs."),
}


@app.callback()
def policy() -> None:
    """Check a command against the execution policy."""


@app.command(context_settings={"ignore_unknown_options": True})
def check(
    command: Annotated[list[str], typer.Argument(help="One quoted script, or a command's words after --.")],
    json: Json = False,
) -> int:
    """Say what the policy makes of a command, without running it. Exits 1 if it is forbidden or needs approval."""
    workspace = Workspace.find(Path())
    settings = (workspace.config() if workspace else Config()).tools
    judgement = judge(script.parse(command[0] if len(command) == 1 else shlex.join(command)), settings.rules)
    decision = judgement.decision or ("prompt" if settings.approvals == "always" else None)
    if json:
        emit(judgement._replace(decision=decision).to_json())
    else:
        table(
            [(" ".join(word or "…" for word in one.command), one.decision, one.reason()) for one in judgement.matches]
        )
        word, colour, meaning = _OUTCOMES[decision]
        say(styled(word, colour), f": {meaning}")
    return NO * (decision in ("prompt", "forbidden"))
