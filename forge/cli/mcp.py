"""`forge mcp`"""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from forge.cli.shell import new_app
from forge.environment import ForgeEnvironment

app = new_app()


@app.command()
def mcp(
    cwd: Annotated[str, typer.Option(metavar="DIR", help="The folder that tools work in.")] = ".",
    sandbox: Annotated[
        Literal["auto", "bwrap", "restricted", "seatbelt"] | None, typer.Option(help="[default: the workspace's]")
    ] = None,
) -> None:
    """Serve the tools to an MCP client, over stdin and stdout."""
    with ForgeEnvironment(cwd, sandbox_policy=sandbox).runtime() as runtime:
        with _lazy_sdk():
            from forge.integrations.mcp import serve
        asyncio.run(serve(runtime))


@contextmanager
def _lazy_sdk() -> Iterator[None]:
    """Any part of the SDK imports all of it, with its HTTP servers, clients and OAuth: most of the start-up time."""
    mode, earlier = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] in ("mcp", "mcp_types"))
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(earlier)
