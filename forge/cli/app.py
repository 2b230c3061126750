"""`forge app`"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, styled, table
from forge.cli.worker import Join
from forge.cluster.hosting import run_node
from forge.cluster.node import Node
from forge.cluster.services import Deployment
lazy from forge.cluster.routes import Routes

app = new_app("Run an application of named actors.")

File = Annotated[Path, typer.Argument(metavar="FILE", help="The application: YAML, or Python with decorators.")]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="Where its services work, if it has a workspace.")]


@app.command()
def check(file: File, workspace: Folder = Path(), json: Json = False) -> None:
    """Load an application, and list the actors that it would start."""
    deployment = Deployment(file, workspace)
    emit({"actors": _actors(deployment)}) if json else _show(deployment, "")


@app.command()
def up(
    file: File,
    listen: Annotated[str | None, typer.Option(metavar="ADDR", help="HOST:PORT, where other nodes reach it.")] = None,
    join: Join = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="For its routes. Default: a free one.")] = 0,
    workspace: Folder = Path(),
    json: Json = False,
) -> None:
    """Start an application's actors and serve its routes, until stopped. Needs FORGE_CLUSTER_PASSPHRASE."""

    @asynccontextmanager
    async def actors(node: Node) -> AsyncIterator[tuple[Deployment, str, str]]:
        routes = Routes(deployment := Deployment(file, workspace))
        async with deployment.running(node), routes.exposed(port) as url:
            yield deployment, url, routes.token

    def announce(node: Node, started: tuple[Deployment, str, str]) -> None:
        deployment, url, token = started
        if json:
            emit({"address": node.address, "url": url, "token": token, "actors": _actors(deployment)})
        else:
            say(styled(deployment.spec.name), f" is up, on the node at {node.address}. Ctrl-C stops it.")
            _show(deployment, url)
            say(f"Authorization: Bearer {token}")
        sys.stdout.flush()

    run_node(listen, join or (), actors, announce)


def _actors(deployment: Deployment) -> list[dict[str, Any]]:
    return [{**actor._asdict(), "resources": actor.resources.model_dump()} for actor in deployment.actors]


def _show(deployment: Deployment, url: str) -> None:
    table([(styled(actor.name), f"POST {url}{actor.route}" if actor.route else "") for actor in deployment.actors])
