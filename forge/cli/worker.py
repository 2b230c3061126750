"""`forge worker`"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from forge.cli.shell import Json, new_app, no_controller
from forge.cli.terminal import emit, say, styled
from forge.cluster.hosting import run_node
from forge.cluster.node import Node
from forge.cluster.settings import require_pulsing
from forge.cluster.worker import Offer
from forge.protocol.errors import Code, ForgeError
from forge.workspace.config import plain_name
from forge.workspace.controller import find_controller

app = new_app()

Join = Annotated[list[str] | None, typer.Option(metavar="ADDR", help="Any node of the cluster. May be repeated.")]


@app.command()
def worker(
    listen: Annotated[str, typer.Option(metavar="ADDR", help="HOST:PORT, where the others reach this node.")],
    join: Join = None,
    slots: Annotated[
        int | None, typer.Option(min=0, max=256, metavar="N", help="Runs at once in an evaluation. Default: the cores.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host, path or interpreter that a runner may name.")
    ] = None,
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Offer this folder's tools and Sessions to the cluster.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The workspace's name there. Default: its folder's.")] = None,
    provider: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Call this provider for the cluster, with this node's key.")
    ] = None,
    json: Json = False,
) -> None:
    """Be a node of a cluster until stopped. Needs FORGE_CLUSTER_PASSPHRASE."""
    require_pulsing()
    controller = None if slots == 0 else find_controller()
    if not controller and slots != 0 and (slots or not (workspace or provider)):
        raise no_controller()
    if name is not None:
        if not workspace:
            raise ForgeError(
                Code.VALIDATION, "--name names a workspace, and there is none.", hint="Add --workspace DIR."
            )
        try:
            plain_name(name)
        except ValueError as error:
            raise ForgeError(Code.VALIDATION, f"--name: {error}") from None
    cores = min(os.process_cpu_count() or 1, 256)
    offer = Offer(controller, slots or cores, allow or (), workspace, name, provider or ())

    def announce(node: Node, actors: list[str]) -> None:
        if json:
            emit({"address": node.address, "actors": actors})
        else:
            say("Listening at ", styled(node.address), f", with {', '.join(actors) or 'no actor'}. Ctrl-C stops it.")
        sys.stdout.flush()

    run_node(listen, join or (), offer.actors, announce)
