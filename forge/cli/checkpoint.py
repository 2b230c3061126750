"""`forge checkpoint`, and what the other verbs for revisions share with it."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, styled
from forge.protocol.text import counted
from forge.workspace.revisions import Degraded, Workspace
from forge.workspace.revisions.results import short

app = new_app()

NAMED_PATHS = 20


@app.command()
def checkpoint(
    message: Annotated[str, typer.Option("--message", "-m", metavar="TEXT", help="What to call it.")] = "",
    thorough: Annotated[bool, typer.Option("--thorough", help="Read every file, even if it seems unchanged.")] = False,
    json: Json = False,
) -> None:
    """Save the workspace's files as a revision. Your repository's HEAD, index and branches are not touched."""
    saved = here().checkpoint(message, thorough=thorough)
    if json:
        emit(saved.to_json())
        return
    if saved.finished:
        name_paths("Not restored", saved.finished.blocked)
    opening = "Saved revision " if saved.created else "Nothing has changed since revision "
    say(opening, styled(short(saved.revision), "cyan"), f" ({counted(saved.files, 'file')}).")
    name_paths("Left out", saved.left_out)
    warn_if(saved.degraded)


def here() -> Workspace:
    workspace = Workspace.around(Path.cwd(), _Progress().update)
    if workspace.root != Path.cwd():
        say(f"In the workspace {workspace.root}", err=True)
    return workspace


def from_here(paths: list[str] | None) -> list[Path | str]:
    """An empty path, as from an unset variable, stays empty and is refused."""
    return [path and Path.cwd() / path for path in paths or ()]


def name_paths(heading: str, reasons: dict[str, str]) -> None:
    for path, reason in list(reasons.items())[:NAMED_PATHS]:
        say(styled(f"{heading}: ", "yellow"), f"{path} {reason}.", err=True)
    if len(reasons) > NAMED_PATHS:
        say(f"{heading}: {len(reasons) - NAMED_PATHS:,} more, which --json lists.", err=True)


def warn_if(degraded: Degraded | None) -> None:
    if degraded:
        say(
            styled("Degraded: ", "red"),
            f"the restore of {short(degraded.revision)} is unfinished. ",
            degraded.reason,
            err=True,
        )
        say(degraded.cure, err=True)


class _Progress:
    """Quick work shows nothing. On a terminal the next line that is printed covers this one."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._due = time.monotonic() + 1

    def update(self, doing: str, size: int) -> None:
        if size and time.monotonic() < self._due:
            return
        line = f"{doing}: {size / 2**20:,.0f} MB" if size else f"{doing}..."
        self._due = time.monotonic() + (0.2 if self._is_terminal else 10)
        print(line, end="\x1b[K\r" if self._is_terminal and size else "\n", file=sys.stderr, flush=True)
