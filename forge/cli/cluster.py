"""`forge cluster`"""

from itertools import groupby
from typing import Annotated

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
    """List the nodes that answer, and their actors."""
    with Node(address) as node:
        found = sorted(((one, facts) for one, facts in node.survey().items() if facts), key=lambda x: x[0].address)
    nodes = [
        {"address": place, "actors": {one.name: facts for one, facts in actors}}
        for place, actors in groupby(found, lambda pair: pair[0].address)
    ]
    if json:
        emit({"nodes": nodes})
    elif not found:
        say("No node hosts an actor.")
    else:
        shown = [(one, [f"{key} {value}" for key, value in facts.items() if key != "format"]) for one, facts in found]
        table([(styled(one.address), one.name, ", ".join(facts)) for one, facts in shown])
