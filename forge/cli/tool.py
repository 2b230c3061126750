"""`forge tool`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from forge.cli.asking import TerminalToolSession
from forge.cli.piped import read_text
from forge.cli.shell import NO, Json, exit_status, new_app
from forge.cli.terminal import emit, is_interactive, say, styled, table
from forge.environment import ForgeEnvironment
from forge.protocol.errors import Code
from forge.protocol.text import clipped
from forge.protocol.tools import Caller

app = new_app("List an agent's tools, or make one governed call.")

Folder = Annotated[Path, typer.Option(metavar="DIR", help="The folder that tools may change.")]
MAX_PIPED = 256 * 2**20
_UNFINISHED = (Code.SANDBOX_VIOLATION, Code.WORKER_LOST)


@app.command("list")
def list_tools(
    form: Annotated[
        Literal["openai", "anthropic"] | None, typer.Option("--format", help="Print schemas as this API takes them.")
    ] = None,
    cwd: Folder = Path(),
    json: Json = False,
) -> None:
    """List the tools that an agent has here."""
    with ForgeEnvironment(cwd).runtime() as runtime:
        tools = runtime.tools()
        if form:
            emit({"tools": [getattr(schema, form)() for schema in runtime.schemas()]})
        elif json:
            emit({"tools": [tool.schema().to_json() | {"capability": tool.capability} for tool in tools]})
        else:
            table(
                [(styled(tool.name), tool.capability, clipped(_first_sentence(tool.description), 80)) for tool in tools]
            )


@app.command()
def call(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="An object, or - to read it from stdin.")] = "{}",
    cwd: Folder = Path(),
    json: Json = False,
) -> int:
    """Make one call. A call that needs approval asks at a terminal, and is refused without one."""
    arguments = read_text("-", MAX_PIPED) if arguments == "-" else arguments
    session = TerminalToolSession() if is_interactive() else None
    with ForgeEnvironment(cwd, session=session).runtime() as runtime:
        result = runtime.call_tool(name, arguments, caller=Caller("cli"))
    if json:
        emit(result.to_json())
    else:
        for line in result.content.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            say(line)
    if name == "exec_command" and "session_id" in (result.structured or {}):
        say("The command was still running, and has been ended. To keep it, use `forge mcp` or Python.", err=True)
    return exit_status(result.code) if result.code in _UNFINISHED else NO * result.is_error


def _first_sentence(text: str) -> str:
    return text.partition("\n")[0].partition(". ")[0].removesuffix(".")
