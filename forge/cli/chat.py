"""`forge chat`"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from forge.cli.connection import Continued, Instructions, Provider, Server, Settings, connect, open_session, setup_of
from forge.cli.following import Follower
from forge.cli.screen import Screen
from forge.cli.session_view import as_json, show_undone
from forge.cli.shell import Json, new_app
from forge.cli.terminal import emit, faint, is_interactive, styled
from forge.cli.transcript import output_lines, plan_step, spent
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.text import counted
from forge.session.client import ForgeClient
lazy from forge.cli import keyboard
lazy from forge.cli.diff import diff

app = new_app()

RECALLED_EVENTS = 2000
_KEYS = {
    "Alt+Enter": "A new line. A paste keeps its own",
    "Up": "Earlier messages",
    "Ctrl-C": "During a Turn: cancel, detach or wait",
}


@app.command()
def chat(
    session: Continued = None,
    provider: Provider = None,
    instructions: Instructions = None,
    settings: Settings = None,
    server: Server = None,
    json: Json = False,
) -> None:
    """Talk with an agent that works in this workspace."""
    if not is_interactive():
        raise ForgeError(Code.VALIDATION, "A chat needs a terminal.", hint="In a script, use `forge run PROMPT`.")
    setup = setup_of(settings, provider=provider, instructions=instructions)

    async def talk() -> None:
        async with await connect(server, starts_work=True) as client:
            session_id = await open_session(client, session, setup)
            if await Chat(client, session_id, is_remote=bool(server)).talk():
                if session is None and not (await client.get_snapshot(session_id)).turn:
                    await client.close_session(session_id, reason="Nothing was asked.")
                else:
                    Screen().offer("To go on: ", f"forge chat --session {session_id}")
            if json:
                emit(as_json(await client.get_snapshot(session_id)))

    asyncio.run(talk())


class Chat:
    def __init__(self, client: ForgeClient, session_id: str, *, is_remote: bool) -> None:
        self._client, self._session_id, self._is_remote = client, session_id, is_remote
        self._screen = Screen()
        self._is_fresh = self._has_detached = self._has_quit = False
        self._output = ""
        self._commands: dict[str, tuple[Callable[[], Awaitable[None]], str]] = {
            "/undo": (self._undo, "Take back the last Turn's changes to files"),
            "/diff": (self._diff, "What has changed since the first Turn began"),
            "/output": (self._show_output, "All that the last command printed"),
            "/plan": (self._plan, "The agent's plan"),
            "/usage": (self._usage, "This Session's tokens and cost"),
            "/new": (self._new, "Go on with a fresh context"),
            "/help": (self._help, "This list"),
            "/quit": (self._quit, "Leave, as does Ctrl-D. The Session stays open"),
        }

    async def talk(self) -> bool:
        """False if the person left a Turn running."""
        client, screen = self._client, self._screen
        now = await client.get_snapshot(self._session_id)
        if now.state == "closed":
            message = f"Session {self._session_id} is closed. {now.session.reason or ''}".strip()
            raise ForgeError(Code.CONFLICT, message, hint="Start a new one.")
        screen.wrapped(styled("Forge ", "cyan"), styled(f"{now.session.model} in {now.session.workspace}", bold=False))
        earlier = f", {counted(now.session.turns, 'Turn')} so far: {now.session.title}" if now.turn else ""
        screen.wrapped(faint(""), faint(f"Session {self._session_id}{earlier}"))
        async with aclosing(client.subscribe(self._session_id, max(0, now.seq - RECALLED_EVENTS), follow=False)) as log:
            # From the log rather than a file of its own, which would keep secrets that the log does not.
            history = [await client.field(one, "input") async for one in log if one.kind == "turn.started"]
        prompt = keyboard.message_prompt(history, {name: purpose for name, (_, purpose) in self._commands.items()})
        await self._join()
        while not (self._has_quit or self._has_detached):
            screen.gap()
            try:
                text = await prompt.prompt_async(handle_sigint=False)
            except keyboard.Interrupted:
                screen.line(faint("To leave, type /quit or Ctrl-D."))
                continue
            except EOFError:
                break
            try:
                await self._obey(text)
            except ForgeError as error:
                screen.error(error)
                await self._join()
        return not self._has_detached

    async def _obey(self, text: str) -> None:
        word, *rest = text.split() or [""]
        if word in self._commands and rest:
            raise ForgeError(Code.VALIDATION, f"{word} takes nothing after it.")
        if word in self._commands:
            await self._commands[word][0]()
        elif not rest and re.fullmatch(r"/\w*", word):
            raise ForgeError(Code.VALIDATION, f"There is no {word}.", hint=suggest(word, self._commands))
        elif word:
            self._screen.line()
            with Follower(self._client, self._session_id, self._screen) as follower:
                started = await self._client.start_turn(self._session_id, text, fresh_context=self._is_fresh)
                self._is_fresh = False
                await self._follow(follower, started.turn_id or "", started.seq)

    async def _join(self) -> None:
        """Follows a Turn that was left running, or that another client began."""
        if turn := (await self._client.get_snapshot(self._session_id)).open_turn:
            self._screen.gap()
            with Follower(self._client, self._session_id, self._screen, is_attaching=True) as follower:
                await self._follow(follower, turn.turn_id, turn.started_seq)

    async def _follow(self, follower: Follower, turn_id: str, started_seq: int) -> None:
        await follower.follow(turn_id, started_seq)
        await follower.report(answer_to_stdout=False)
        self._output = follower.transcript.output or self._output
        self._has_detached = follower.last is None

    async def _undo(self) -> None:
        show_undone((await self._client.undo(self._session_id)).result or {}, err=True)
        self._screen.line()

    async def _diff(self) -> None:
        async with aclosing(self._client.subscribe(self._session_id, follow=False)) as events:
            first = await anext((one async for one in events if one.kind == "workspace.revision_created"), None)
        if first is None:
            self._screen.tell("No Turn has saved the workspace yet.")
        elif self._is_remote:
            self._screen.tell(f"The files are on the server. There, run: forge diff {first.payload['revision'][:12]}")
        else:
            diff(first.payload["revision"])
            self._screen.line()

    async def _show_output(self) -> None:
        for line in output_lines(self._output) or ["No command has printed anything."]:
            self._screen.line(line)

    async def _plan(self) -> None:
        plan = (await self._client.get_snapshot(self._session_id)).session.plan
        for mark, step in map(plan_step, plan):
            self._screen.wrapped(mark, step)
        if not plan:
            self._screen.tell("The agent has made no plan.")

    async def _usage(self) -> None:
        session = (await self._client.get_snapshot(self._session_id)).session
        self._screen.tell(f"{counted(session.turns, 'Turn')}: {spent(session.usage)}.")
        self._screen.tell(f"The context holds {counted(session.context_tokens, 'token')}.")

    async def _new(self) -> None:
        self._is_fresh = True
        self._screen.tell("From your next message, the model sees nothing earlier.")

    async def _help(self) -> None:
        for name, purpose in ({name: purpose for name, (_, purpose) in self._commands.items()} | _KEYS).items():
            self._screen.wrapped(styled(f"{name:<11}", "cyan", bold=False), styled(purpose, bold=False))

    async def _quit(self) -> None:
        self._has_quit = True
