"""`forge run`"""

import asyncio
from typing import Annotated

import typer

from forge.cli.connection import (
    Continued,
    ExpectedSeq,
    Instructions,
    Provider,
    Server,
    Settings,
    connect,
    open_session,
    setup_of,
)
from forge.cli.following import Follower
from forge.cli.piped import read_text
from forge.cli.screen import Screen
from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, faint, is_interactive, say, show_next
from forge.protocol.errors import Code, ForgeError
from forge.protocol.session_commands import MAX_COMMAND_BYTES, StartTurn
from forge.workspace.settings import validate

app = new_app()


@app.command()
def run(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to do, or - to read it from stdin.")],
    session: Continued = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once, and leave the Turn running.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Hide the Session's earlier Turns from the model.")] = False,
    provider: Provider = None,
    instructions: Instructions = None,
    settings: Settings = None,
    command_id: CommandId = None,
    expected_seq: ExpectedSeq = None,
    server: Server = None,
    json: Json = False,
) -> int:
    """Have an agent take one Turn. Its answer goes to stdout, and its progress to stderr."""
    text = read_text(prompt, MAX_COMMAND_BYTES) if prompt == "-" else prompt
    # Checked before a Session is made for it.
    if not text.strip():
        raise ForgeError(Code.VALIDATION, "The prompt is empty.", hint='Say what to do: forge run "Run the tests."')
    validate(StartTurn, {"input": text}, "The prompt")
    if expected_seq is not None and session is None:
        raise ForgeError(Code.VALIDATION, "--expected-seq is for a Session that exists.", hint="Add --session ID.")
    setup = setup_of(settings, provider=provider, instructions=instructions)

    async def take_turn() -> int:
        async with await connect(server, starts_work=True, in_process=not (detach or is_interactive())) as client:
            session_id, screen = await open_session(client, session, setup, command_id), Screen()
            with Follower(client, session_id, screen) as follower:
                started = await client.start_turn(
                    session_id, text, command_id, fresh_context=fresh, expected_seq=expected_seq
                )
                if not detach:
                    screen.line(faint(f"Session {session_id}"))
                    await follower.follow(started.turn_id or "", started.seq)
                    return await follower.report(json=json)
        if json:
            emit(started.to_json())
        else:
            say(f"Started Turn {started.turn_id} of Session {session_id}.")
            show_next(f"forge session attach {session_id}")
        return 0

    return asyncio.run(take_turn())
