"""The control plane of one Session, in the one process that holds its lock for as long as there is work."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from forge.protocol import session_commands as commands
from forge.protocol.errors import Code, ForgeError, as_error, concerning
from forge.protocol.events import Event
from forge.protocol.session_commands import Command, Payload, Receipt
from forge.protocol.session_state import Pending, SessionStatus, TurnStatus
from forge.session import checkpoints, decisions
from forge.session.decisions import Fact
from forge.session.doorway import Doorway
from forge.session.home import Home
from forge.session.journal import Journal
from forge.session.redaction import is_distinctive
from forge.session.waiting import in_thread
lazy from forge.session import pins
lazy from forge.session.calls import Answer
lazy from forge.session.turn import Loop

SLOW_STOP_SECONDS = 5.0


class Owner:
    def __init__(self, home: Home, journal: Journal, on_change: Callable[[], object]) -> None:
        """`on_change` is called when more of the log is on the disk, and when the Session has been released."""
        self.journal = journal
        self.released = asyncio.Event()
        self._home, self._on_change = home, on_change
        self._one_at_a_time = asyncio.Lock()
        self._doorway = Doorway(journal.folder, self.handle)
        self._loop: Loop | None = None
        self._work: asyncio.Task[Fact] | None = None
        self._tasks: set[asyncio.Task[Receipt | None]] = set()
        self._stopping: ForgeError | None = None
        journal.on_commit = self._committed

    async def handle(self, command: Command | None, lost_to: ForgeError | None = None) -> Receipt | None:
        """None if the Session was released first. With no command, it only recovers from the last owner's loss."""
        task = asyncio.create_task(self._in_turn(command, lost_to))
        self._keep(task)
        # A caller that leaves changes nothing.
        return await asyncio.shield(task)

    async def stop(self) -> None:
        """A Turn that only waits for a person stays open. Any other fails."""
        self._interrupt(_shut_down())
        await self.released.wait()

    async def _in_turn(self, command: Command | None, lost_to: ForgeError | None) -> Receipt | None:
        async with self._one_at_a_time:
            if self.released.is_set():
                return None
            try:
                if self._stopping:
                    return None
                if not self._loop and self.journal.replayed.state and decisions.needs_recovery(self.journal.now):
                    message = "The process that ran the Turn was lost."
                    await self._abandon(lost_to or ForgeError(Code.WORKER_LOST, message, hint="Start another Turn."))
                if command is None:
                    return None
                with concerning(command.session_id, self._turn_of(command)):
                    return await self._carry_out(command)
            except ForgeError:
                raise
            except Exception as error:
                raise as_error(error) from error
            finally:
                if not self._loop:
                    await self._release()

    def _turn_of(self, command: Command) -> str | None:
        """The Turn that it names, else the one under way."""
        if isinstance(named := command.payload.get("turn_id"), str):
            return named
        turn = self.journal.now.open_turn if self.journal.replayed.state else None
        return turn.turn_id if turn else None

    async def _carry_out(self, command: Command) -> Receipt:
        journal, asked = self.journal, decisions.payload_of(command)
        await journal.flush()
        if first := journal.earlier(command.command_id):
            if first.payload["command_digest"] != decisions.fingerprint(command, first.payload.get("secret", [])):
                message = f"The command id '{command.command_id}' was used for something else."
                raise ForgeError(Code.CONFLICT, message, hint="Give each command an id of its own.")
            return _receipt(first)
        actor = command.actor or await in_thread(lambda: self._home.identity)
        is_new = journal.replayed.state is None and isinstance(asked, commands.CreateSession)
        seq = 0 if is_new else journal.now.seq
        if command.expected_seq not in (None, seq):
            message = f"The Session is at event {seq}, not {command.expected_seq}."
            raise ForgeError(Code.CONFLICT, message, hint="Read it again, then decide.", details={"seq": seq})
        facts = await self._facts(asked, actor, is_new=is_new)
        if not facts:
            now = journal.now
            await journal.flush()
            return Receipt(session_id=command.session_id, turn_id=getattr(asked, "turn_id", None), seq=now.seq)
        # Nothing is awaited between the decision and its events, so the Turn cannot have moved on.
        pending = None if is_new or not (turn := journal.now.turn) else turn.pending
        signed = {"command_digest": decisions.fingerprint(command, facts[0].payload.get("secret", []))}
        signed |= {"command_cause": command.causation_id} if command.causation_id else {}
        events = [
            journal.record(kind, payload | {"actor": actor} | (signed if number == 0 else {}), command)
            for number, (kind, payload) in enumerate(facts)
        ]
        await self._act(asked, events[0], pending)
        await journal.flush()
        return _receipt(events[0])

    async def _facts(self, asked: Payload, actor: str, *, is_new: bool) -> list[Fact]:
        journal, home = self.journal, self._home
        if isinstance(asked, commands.CreateSession) and is_new:
            return [Fact("session.created", await in_thread(partial(pins.freeze, home, asked)))]
        turn = journal.now.open_turn
        if isinstance(asked, commands.StartTurn) and turn and not self._loop:
            if journal.now.session.status is SessionStatus.ACTIVE:
                await self._abandon(ForgeError(Code.CANCELLED, "A new Turn began before this one had its answer."))
        elif isinstance(asked, commands.CancelTurn) and not (turn and turn.turn_id == asked.turn_id):
            named = b'"turn_id":"%s"' % asked.turn_id.encode(errors="replace")
            if not await in_thread(
                lambda: any(one.turn_id == asked.turn_id for one in journal.folder.log.newest_first(named))
            ):
                message = f"The Session has no Turn '{asked.turn_id}'."
                raise ForgeError(Code.VALIDATION, message, hint="See `forge session show`.")
        facts = decisions.decide(journal.now, asked, actor, journal.clock())
        if isinstance(asked, commands.UndoChanges):
            undo = partial(checkpoints.undo, home, journal.folder, asked)
            return [Fact("workspace.restored", await in_thread(undo, home.saving))]
        return facts

    async def _act(self, asked: Payload, first: Event, pending: Pending | None) -> None:
        """Does what the events that were just recorded call for."""
        turn, answer = self.journal.now.open_turn, None
        if isinstance(asked, commands.ResolveApproval) and pending:
            answer = Answer(pending, asked.decision)
        elif isinstance(asked, commands.ProvideInput) and pending:
            secrets = (one for name in first.payload["secret"] for one in asked.answers[name])
            self.journal.redactor.add(filter(is_distinctive, secrets))
            answer = Answer(pending, asked.answers)
        if turn is None:
            await self._release_revisions()
        elif turn.status is TurnStatus.CANCELLING:
            if self._loop:
                self._cancel()
            else:
                await self._abandon(ForgeError(Code.CANCELLED, "The Turn was cancelled."))
        elif self._loop:
            if answer and self._loop.call:
                self._loop.call.answer(answer)
        elif turn.status is TurnStatus.RUNNING:
            self._loop = Loop(self._home, self.journal, answer)
            self._work = asyncio.create_task(self._loop.run())
            self._keep(asyncio.create_task(self._see_through(self._loop, self._work)))
            if self._stopping:
                self._interrupt(self._stopping)
            await self._doorway.open()

    async def _see_through(self, loop: Loop, work: asyncio.Task[Fact]) -> None:
        """A Turn ends only when all that it started has, and always does end."""
        while not work.done():
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                # The event loop is ending and nobody has closed the client. The lock must not stay with the process.
                self._interrupt(_shut_down())
        failure = ForgeError(Code.CANCELLED, "The Turn was cancelled.") if work.cancelled() else work.exception()
        result = as_error(self._stopping or failure) if failure else work.result()
        try:
            await loop.held.aclose()
        except Exception as error:
            result = as_error(error)
        async with self._one_at_a_time:
            try:
                turn = self.journal.now.open_turn
                is_parked = loop.is_parking and turn and decisions.can_wait_alone(turn)
                if not (self.journal.failure or is_parked):
                    await self._end(result, "turn_end", left_running=loop.left_running)
            finally:
                self._loop = None
                await self._release()

    async def _abandon(self, error: ForgeError) -> None:
        await self._end(error, "recovery")
        await self.journal.flush()

    async def _end(self, result: Fact | ForgeError, reason: str, *, left_running: bool = False) -> None:
        journal = self.journal
        turn = journal.now.open_turn
        if isinstance(result, ForgeError):
            for fact in decisions.unfinished_calls(journal.now, result, stopped=reason == "turn_end"):
                journal.record(*fact)
        if turn and turn.revision and journal.now.session.policy.checkpoints:
            try:
                by_agent = left_running or turn.unsaved_call is not None
                await checkpoints.save(self._home, journal, reason, by_agent=by_agent, call_id=turn.unsaved_call)
            except Exception as error:
                result = result if isinstance(result, ForgeError) else as_error(error)
        for fact in decisions.ending(journal.now, result):
            journal.record(*fact)
        await self._release_revisions()

    async def _release_revisions(self) -> None:
        session = self.journal.now.session
        if session.status is SessionStatus.CLOSED and session.turns and session.policy.checkpoints:
            # At worst, `forge gc` keeps more than it needs to.
            with suppress(ForgeError):
                await in_thread(lambda: self._home.history().release(session.session_id), self._home.saving)

    async def _release(self) -> None:
        await self.journal.drain()
        await self._doorway.close()
        self.journal.close()
        self.released.set()
        self._on_change()

    def _cancel(self) -> None:
        # Only once. `cancelling()` cannot tell, since a timeout inside the Turn counts in it too.
        work, self._work = self._work, None
        if work and work.cancel():
            timer = asyncio.get_running_loop().call_later(SLOW_STOP_SECONDS, self._still_stopping)
            work.add_done_callback(lambda _: timer.cancel())

    def _still_stopping(self) -> None:
        if (turn := self.journal.now.open_turn) and turn.status is TurnStatus.CANCELLING:
            self.journal.record("turn.cancellation_pending", {})

    def _interrupt(self, why: ForgeError) -> None:
        self._stopping = self._stopping or why
        if self._loop:
            self._loop.is_parking = True
            self._cancel()

    def _committed(self) -> None:
        # Nothing may happen that the log cannot record.
        if self.journal.failure:
            self._interrupt(self.journal.failure)
        self._on_change()

    def _keep(self, task: asyncio.Task[Receipt | None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _shut_down() -> ForgeError:
    return ForgeError(Code.WORKER_LOST, "The process that ran the Turn was shut down.")


def _receipt(first: Event) -> Receipt:
    result = first.payload if first.kind == "workspace.restored" else None
    return Receipt(session_id=first.session_id or "", turn_id=first.turn_id, seq=first.seq, result=result)
