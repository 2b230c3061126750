"""`forge serve`"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import Json, new_app, no_controller
from forge.cli.terminal import emit, say
from forge.workspace.controller import controller_environment, find_controller
lazy from forge.web import server
lazy from forge.web.controller import Program

app = new_app()

Port = Annotated[
    int | None, typer.Option(min=0, max=65535, metavar="N", help="0 for any. Default: 7463 if it is free.")
]
NewToken = Annotated[bool, typer.Option("--new-token", help="Make every earlier URL useless.")]


@app.command()
def serve(port: Port = None, new_token: NewToken = False, json: Json = False) -> None:
    """Serve the API and the page on loopback. Stopping it stops no Turn."""
    run(port, new_token, json, lambda address: None)


def run(port: int | None, renew: bool, json: bool, then: Callable[[server.Address], object]) -> None:
    def ready(address: server.Address) -> None:
        emit({"url": address.url, "token": address.token}) if json else say(address.url)
        sys.stdout.flush()
        say("Whoever has this URL can act as you in this workspace. Ctrl-C stops the server.", err=True)
        then(address)

    program = Program(found, controller_environment()) if (found := find_controller()) else no_controller()
    with suppress(KeyboardInterrupt):
        asyncio.run(server.serve(Path(), port, program, ready, renew=renew))
