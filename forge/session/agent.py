"""`ForgeAgent`: one Session as a conversation. It keeps nothing but the Session's id."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from contextvars import copy_context
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, Self

from forge.protocol.errors import Code, ForgeError, as_error
from forge.protocol.events import Event
from forge.protocol.session_commands import MAX_REASON
from forge.protocol.session_state import Usage
from forge.protocol.text import clipped, visible
from forge.protocol.tools import ApprovalRequest, Decision
from forge.session.client import ForgeClient
from forge.session.local import LocalForgeClient
lazy from forge.tools.runtime import threads

type Hook[Asked, Reply] = Callable[[Asked], Reply | Awaitable[Reply]]


@dataclass(frozen=True)
class TurnResult:
    session_id: str
    turn_id: str
    output: str
    usage: Usage


class ForgeAgent:
    """Without `approve` or `answer`, a Turn that asks for one waits until another client gives it."""

    def __init__(
        self,
        client: ForgeClient | str | os.PathLike[str] = ".",
        session_id: str | None = None,
        *,
        approve: Hook[ApprovalRequest, Decision | str] | None = None,
        answer: Hook[dict[str, Any], Mapping[str, str | Sequence[str]]] | None = None,
        **setup: Any,
    ) -> None:
        """`client` may be a workspace's folder. `setup` is as for `create_session`, which the first Turn calls."""
        self.client = client if isinstance(client, ForgeClient) else LocalForgeClient(client)
        self.session_id = session_id
        self._is_own = self.client is not client
        self._approve, self._answer, self._setup = approve, answer, setup

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_own:
            await self.client.close()

    async def stream(self, input: str, command_id: str | None = None) -> AsyncGenerator[Event]:
        """The events of one Turn. To stop reading is not to cancel it."""
        if self.session_id is None:
            creation = command_id and f"{command_id}/session"
            self.session_id = (await self.client.create_session(command_id=creation, **self._setup)).session_id
        started = await self.client.start_turn(self.session_id, input, command_id)
        async with aclosing(self.client.turn_events(self.session_id, started.seq)) as events:
            async for event in events:
                yield event
                if event.kind in ("tool.approval_required", "turn.input_requested"):
                    await self._respond(self.session_id, event)

    async def run(self, input: str, command_id: str | None = None) -> TurnResult:
        """Raises the Turn's error if it fails. Cancelling this task cancels the Turn, and waits for it to stop."""
        usage, last = Usage(), None
        try:
            async with aclosing(self.stream(input, command_id)) as events:
                async for last in events:
                    if last.kind == "model.usage_recorded":
                        usage = usage.plus(Usage.model_validate(last.payload))
        except asyncio.CancelledError:
            await self.cancel()
            raise
        assert last and last.session_id and last.turn_id
        if last.kind == "turn.failed":
            raise ForgeError.from_json(last.payload["error"])
        if last.kind == "turn.cancelled":
            raise ForgeError(
                Code.CANCELLED, "The Turn was cancelled.", session_id=last.session_id, turn_id=last.turn_id
            )
        return TurnResult(last.session_id, last.turn_id, await self.client.field(last, "output"), usage)

    async def cancel(self) -> None:
        """Returns once the Turn under way, if there is one, has stopped."""
        if self.session_id:
            await self.client.stop_turn(self.session_id)

    async def _respond(self, session_id: str, event: Event) -> None:
        turn = (await self.client.get_snapshot(session_id)).turn
        if not (turn and turn.pending and turn.pending.request_id == event.event_id):
            return
        request = turn.pending.request
        try:
            if turn.pending.kind == "approval" and self._approve:
                decision = await _reply("approve", self._approve, ApprovalRequest.model_validate(request))
                await self.client.resolve_approval(session_id, event.event_id, decision)
            elif turn.pending.kind == "input" and self._answer:
                answers = await _reply("answer", self._answer, request)
                await self.client.provide_input(session_id, event.event_id, answers)
            return
        except Exception as raised:
            error = as_error(raised)
        # A conflict means that someone else answered first. Otherwise nobody will, so the Turn must not wait.
        if error.code is not Code.CONFLICT:
            with suppress(ForgeError):
                await self.client.stop_turn(session_id, reason=clipped(visible(error.message), MAX_REASON))
            error.session_id, error.turn_id, error.tool_call_id = session_id, turn.turn_id, event.payload["call_id"]
            raise error


async def _reply[Asked, Reply](name: str, hook: Hook[Asked, Reply], asked: Asked) -> Reply:
    try:
        # Not on one of the loop's own few threads: a hook that waits for a person must hold up no other Session.
        reply = await asyncio.get_running_loop().run_in_executor(threads(), copy_context().run, hook, asked)
        return await reply if isawaitable(reply) else reply
    except Exception as error:
        message = f"The agent's `{name}` hook raised {type(error).__name__}: {error}"
        raise ForgeError(Code.INTERNAL, message, origin="host") from error
