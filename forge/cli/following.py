"""Watching one Turn to its end: showing it, putting its requests to the person, and leaving only by choice."""

import asyncio
import os
import signal
import sys
import termios
import time
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from typing import Any, Self

from forge.cli.screen import Screen
from forge.cli.session_view import show_pending
from forge.cli.shell import exit_status
from forge.cli.terminal import emit, faint, is_interactive, say, styled
from forge.cli.transcript import Transcript, spent
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_events import TURN_ENDINGS
from forge.protocol.session_state import Pending
from forge.protocol.tools import ApprovalRequest
from forge.session.client import ForgeClient
lazy from forge.cli import keyboard

REQUESTS = {"approval": "tool.approval_required", "input": "turn.input_requested"}
_WAYS_OUT = {"cancel": "cancel the Turn (or Ctrl-C again)", "detach": "detach, and leave it running", "wait": "wait"}


class Follower:
    """Enter it before the Turn is started, so that no Ctrl-C finds a Turn that nobody has been told of."""

    def __init__(self, client: ForgeClient, session_id: str, screen: Screen, *, is_attaching: bool = False) -> None:
        self.transcript = Transcript(screen, with_input=is_attaching)
        self.last: Event | None = None
        """The event that ended the Turn. None if it was left running."""
        self._client, self._session_id, self._screen, self._is_attaching = client, session_id, screen, is_attaching
        self._turn_id, self._started_seq, self._seen = "", 0, 0
        self._request: Event | None = None
        self._signals = asyncio.Queue[int]()
        self._held = ExitStack()
        self._since = time.monotonic()

    def __enter__(self) -> Self:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            self._held.callback(signal.signal, number, signal.getsignal(number))
            self._held.callback(loop.remove_signal_handler, number)
            loop.add_signal_handler(number, self._signals.put_nowait, number)
        self._held.enter_context(_no_echo())
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    async def follow(self, turn_id: str, started_seq: int) -> None:
        self._turn_id, self._started_seq, self._seen = turn_id, started_seq, started_seq - 1
        while True:
            try:
                number = await _first(self._watch(), self._signals.get())
            except EOFError:
                number = signal.SIGINT
            finally:
                self._screen.clear()
            if self.last or (way := await self._way_out(number)) == "detach":
                return
            if way == "cancel":
                await self._client.cancel_turn(self._session_id, turn_id)

    async def report(self, *, json: bool = False, answer_to_stdout: bool = True) -> int:
        """Says how the Turn ended, and returns the exit status."""
        last, screen, usage = self.last, self._screen, self.transcript.usage
        status = last.kind.removeprefix("turn.") if last else "detached"
        output = await self._client.field(last, "output") if last and status == "completed" else None
        error = last.payload["error"] if last and status == "failed" else None
        if status == "cancelled":
            error = ForgeError(Code.CANCELLED, "The Turn was cancelled.").to_json()
        if json:
            named = {"session_id": self._session_id, "turn_id": self._turn_id, "seq": self._started_seq}
            ended = {"status": status, "output": output, "usage": usage.to_json()}
            emit(named | ended | ({"error": error} if error else {}))
        elif output and not (screen.is_live and (sys.stdout.isatty() or not answer_to_stdout)):
            for line in output.replace("\r\n", "\n").removesuffix("\n").split("\n"):
                say(line)
        sys.stdout.flush()
        screen.gap()
        if last is None:
            screen.offer("The Turn goes on: ", f"forge session attach {self._session_id}")
            return 0 if is_interactive() else exit_status(Code.CANCELLED)
        if status == "cancelled":
            screen.line(styled("Cancelled.", "yellow"))
        elif error:
            screen.error(ForgeError.from_json(error))
        if usage.input_tokens or usage.output_tokens:
            screen.wrapped(faint(""), faint(spent(usage)))
        return exit_status(ForgeError.from_json(error).code) if error else 0

    async def _watch(self) -> None:
        """May be cancelled and called again."""
        await self._attend()
        async with aclosing(self._client.subscribe(self._session_id, self._seen)) as events:
            while self.last is None:
                with self._ticking():
                    event = await anext(events)
                self._seen = event.seq
                self.transcript.show(event)
                if event.kind in TURN_ENDINGS:
                    self.last = event
                elif event.kind in REQUESTS.values():
                    self._request = event
                    await self._attend()

    async def _attend(self) -> None:
        """Asks for what the Turn waits for, unless that has been settled since."""
        now = await self._client.get_snapshot(self._session_id) if self._request else None
        pending = now and now.turn and now.turn.pending
        if self._request and pending and pending.request_id == self._request.event_id:
            self._screen.gap()
            if is_interactive():
                await _first(self._reply(pending), self._until_settled(self._request))
            else:
                show_pending(self._session_id, pending, err=True)
        self._request = None

    async def _reply(self, pending: Pending) -> None:
        client, named = self._client, (self._session_id, pending.request_id)
        if pending.kind == "approval":
            decision = await keyboard.decide(ApprovalRequest.model_validate(pending.request))
            sending = client.resolve_approval(*named, decision)
        else:
            sending = client.provide_input(*named, await keyboard.answers_to(pending.request))
        try:
            await sending
        except ForgeError as error:
            if error.code is not Code.CONFLICT or error.retryable:
                raise
            self._screen.line(faint("  That was settled elsewhere first."))

    async def _until_settled(self, request: Event) -> None:
        async with aclosing(self._client.subscribe(self._session_id, request.seq)) as events:
            async for _ in events:
                turn = (await self._client.get_snapshot(self._session_id)).turn
                if not (turn and turn.pending and turn.pending.request_id == request.event_id):
                    return

    async def _way_out(self, number: int | None) -> str:
        if not is_interactive():
            # Nobody can be asked. A script's Turn ends with the script, but a request waits for its person.
            turn = (await self._client.get_snapshot(self._session_id)).open_turn
            return "detach" if self._is_attaching or (turn and turn.pending) else "cancel"
        if number != signal.SIGINT:
            return "detach"
        self._screen.gap()
        try:
            way = await _first(keyboard.choice("What now?", _WAYS_OUT), self._signals.get())
        except keyboard.Interrupted:
            return "cancel"
        except EOFError:
            return "detach"
        return way if isinstance(way, str) else "cancel" if way == signal.SIGINT else "detach"

    @contextmanager
    def _ticking(self) -> Iterator[None]:
        """Draws the last row whenever the events pause, and then twice a second."""
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def tick() -> None:
            nonlocal timer
            self.transcript.hover(time.monotonic() - self._since)
            timer = loop.call_later(0.5, tick)

        timer = loop.call_soon(tick)
        try:
            yield
        finally:
            timer.cancel()


async def _first[One, Other](one: Coroutine[Any, Any, One], other: Coroutine[Any, Any, Other]) -> One | Other:
    """The result of whichever ends first, once the other has been stopped."""
    tasks: list[asyncio.Task[One | Other]] = [asyncio.create_task(one), asyncio.create_task(other)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


@contextmanager
def _no_echo() -> Iterator[None]:
    """Keys would land in the middle of the Turn's output. A job in the background must leave the terminal alone."""
    saved = None
    with suppress(OSError, termios.error):
        if is_interactive() and os.tcgetpgrp(0) == os.getpgrp():
            saved = termios.tcgetattr(0)
            termios.tcsetattr(0, termios.TCSANOW, [*saved[:3], saved[3] & ~termios.ECHO, *saved[4:]])
    try:
        yield
    finally:
        if saved:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, saved)
