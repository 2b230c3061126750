"""`forge cluster`"""

from typing import Annotated, Any

import typer

from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, say, styled, table
from forge.cluster.node import Node

app = new_app("Look at a cluster.")
app.callback()(lambda: None)


@app.command()
def status(
    address: Annotated[str, typer.Argument(metavar="ADDR", help="HOST:PORT of any node.")], json: Json = False
) -> None:
    """List the nodes and their actors, and any node that the cluster knows of but that does not answer."""
    with Node(address) as node:
        found = node.survey()
    nodes: dict[str, dict[str, dict[str, Any]]] = {}
    for one in sorted(found, key=lambda one: one.address):
        if facts := found[one]:
            nodes.setdefault(one.address, {})[one.name] = facts
    silent = sorted({one.address for one in found} - nodes.keys())
    if json:
        emit({"nodes": [{"address": place, "actors": actors} for place, actors in nodes.items()], "silent": silent})
    elif not found:
        say("No node hosts an actor.")
    else:
        rows = [(styled(place), name, _told(facts)) for place in nodes for name, facts in nodes[place].items()]
        table([*rows, *((styled(place, "yellow"), "does not answer", "") for place in silent)])


def _told(facts: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in facts.items() if key != "format")
