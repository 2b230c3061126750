"""The agent loop: ask the model, make the calls that it asks for, and ask again until it asks for none."""

import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from pydantic import JsonValue

from forge.protocol.canonical import digest
from forge.protocol.conversation import Message, ToolCall
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.events import Event, new_id
from forge.protocol.provider import ProviderConfig
from forge.protocol.session_commands import CloseSession
from forge.protocol.session_state import Turn
from forge.protocol.tools import Capability, ToolResult
from forge.providers.chat import Chat, ChatReply
from forge.session import checkpoints, pins
from forge.session.calls import Answer, Call
from forge.session.conversation import KINDS, Conversation
from forge.session.decisions import Fact, can_wait_alone, decide
from forge.session.home import Home
from forge.session.journal import Journal
from forge.session.redaction import MARK
from forge.session.streams import Stream
from forge.session.waiting import in_thread
from forge.store.events import parse_line
from forge.tools.executor import ToolExecutor
from forge.tools.hosted import Questions
from forge.tools.runtime import LocalToolRuntime
from forge.workspace.settings import validate
from forge.workspace.tool_settings import ToolSettings


class Loop:
    """One Turn's work. Whatever it starts is put on `held`, which its owner closes before the Turn ends."""

    def __init__(self, home: Home, journal: Journal, early: Answer | None) -> None:
        self.held = AsyncExitStack()
        self.call: Call | None = None
        self.left_running = False
        """Whether a command may be changing files between calls."""
        self.is_parking = False
        """Whether a wait that is cut short is to stay open, for another owner to take up."""
        self._home, self._journal, self._early = home, journal, early
        self._runtimes: dict[str | None, LocalToolRuntime] = {}
        self._settings: ToolSettings | None = None
        self._conversation = Conversation("")
        self._secret_results: dict[tuple[str | None, str], str] = {}
        self._secret_thoughts: dict[str, JsonValue] = {}

    async def run(self) -> Fact:
        await self._journal.flush()
        chat = await self._open()
        if self._turn.revision is None:
            await self._checkpoint("turn_start", by_agent=False)
        # A Turn that was waiting when its last owner left goes on with the same calls.
        calls, truncated = list(self._conversation.unanswered), False
        while True:
            for call in calls:
                await self._use_tool(call, chat, truncated)
            await self._check_limits()
            reply = await self._ask_model(chat)
            calls, truncated = list(reply.message.tool_calls), reply.truncated
            if not calls:
                return Fact("turn.completed", {"output": reply.message.text, "truncated": truncated})

    async def _ask_model(self, chat: Chat) -> ChatReply:
        schemas = [tool.schema() for tool in await self._tools()]
        self._record("model.requested", {"step": self._turn.steps + 1})
        await self._journal.flush()
        live = Stream(
            self._journal.redactor, lambda text: self._journal.record_delta("turn.output_delta", {"text": text})
        )

        async def on_text(text: str) -> None:
            live.add(text)

        async def on_retry(reason: str) -> None:
            self._record("model.retried", {"reason": reason})

        try:
            reply = await chat.reply(list(map(self._unmasked, self._conversation.messages)), schemas, on_text, on_retry)
        finally:
            live.close()
        facts = {"message": self._masked(reply.message).to_json(), "model": reply.model, "truncated": reply.truncated}
        self._record("model.completed", facts)
        used = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, "cost": reply.cost}
        self._record("model.usage_recorded", used)
        return reply

    async def _use_tool(self, asked: ToolCall, chat: Chat, truncated: bool) -> None:
        await self._stop_if_withdrawn()
        runtime, offered = await self._runtime(), {tool.name: tool for tool in await self._tools()}
        tool = offered.get(asked.name)
        if self._turn.call is None:
            named = {"call_id": new_id(), "tool": asked.name, "capability": tool and tool.capability}
            hashed = digest(self._journal.redactor.text(asked.arguments).encode())
            self._record("tool.requested", named | {"arguments": asked.arguments, "argument_digest": hashed})
        changes = tool is not None and tool.capability not in (Capability.READ, Capability.SESSION)

        async def before() -> dict[str, Any]:
            if changes:
                await self._checkpoint("before_tool", by_agent=self.left_running)
            known, self._settings = self._settings, runtime.ground.settings
            if known == self._settings:
                return {}
            return {"settings": self._settings.model_dump(mode="json", exclude_defaults=True)}

        early, self._early = self._early, None
        self.call = call = Call(self._journal, self._record, before, chat.context_window, early)
        result = None
        try:
            await self._journal.flush()
            refusal = _refusal(asked, list(offered), truncated)
            result = ToolResult.of(refusal) if refusal else await call.make(runtime, asked.arguments)
            if asked.name == "request_user_input" and not result.is_error:
                result = self._answered(asked, result)
        finally:
            if not (self.is_parking and can_wait_alone(self._turn)):
                await self._end_call(call, result, tool, changes)

    async def _end_call(
        self, call: Call, result: ToolResult | None, tool: ToolExecutor[Any] | None, changes: bool
    ) -> None:
        self.left_running |= bool(result and changes and "session_id" in (result.structured or {}))
        ended = call.ended(result, can_be_stopped=tool is None or not changes or tool.confinement != "none")
        call_id = ended.payload["call_id"]
        self._record(*ended)
        if changes and call.has_started:
            await self._checkpoint("tool", by_agent=True, call_id=call_id)

    def _answered(self, asked: ToolCall, result: ToolResult) -> ToolResult:
        """The model is meant to have a secret answer. It has it until this Turn ends, and the log never does."""
        answers = (result.structured or {})["answers"]
        if pending := self._turn.pending:
            defaults = {name: one["answers"] for name, one in answers.items()}
            facts = {"request_id": pending.request_id, "answers": defaults, "timed_out": True}
            self._record("turn.input_provided", facts)
        secret = [one.id for one in Questions.model_validate_json(asked.arguments).questions if one.isSecret]
        masked = {"answers": answers | {name: {"answers": [MARK]} for name in secret}}
        content = json.dumps(masked, ensure_ascii=False)
        if secret:
            self._secret_results[asked.id, self._journal.redactor.text(content)] = result.content
        return ToolResult(content, False, masked)

    def _masked(self, reply: Message) -> Message:
        """An edit would break the signature on the model's thinking, so any that holds a secret is not stored."""
        if self._journal.redactor.value(reply.opaque) == reply.opaque:
            return reply
        self._secret_thoughts[key := new_id()] = reply.opaque
        return reply.model_copy(update={"opaque": key})

    def _unmasked(self, message: Message) -> Message:
        if isinstance(message.opaque, str):
            return message.model_copy(update={"opaque": self._secret_thoughts.get(message.opaque)})
        secret = self._secret_results and self._secret_results.get((message.tool_call_id, message.text))
        return message.model_copy(update={"text": secret}) if secret else message

    async def _check_limits(self) -> None:
        await self._stop_if_withdrawn()
        policy, turn = self._journal.now.session.policy, self._turn
        hint = "Start another Turn to go on, or raise {} under [agent] for new Sessions."
        if turn.steps >= policy.max_steps:
            message = f"The Turn reached its limit of {policy.max_steps:,} steps."
            raise ForgeError(Code.DEADLINE_EXCEEDED, message, hint=hint.format("max_steps"))
        if policy.max_cost is not None and turn.usage.cost is None:
            message = "The Turn has a limit on its cost, and the price of the model's reply is not known."
            raise ForgeError(Code.VALIDATION, message, hint="Give the provider's `prices`, or remove max_cost.")
        if policy.max_cost is not None and (turn.usage.cost or 0) >= policy.max_cost:
            message = f"The Turn reached its limit of ${policy.max_cost:g}."
            raise ForgeError(Code.DEADLINE_EXCEEDED, message, hint=hint.format("max_cost"))

    async def _stop_if_withdrawn(self) -> None:
        """A rollback closes the Sessions that it finds. One that a pull brought, or that was killed, cannot."""
        if (pinned := self._journal.now.session.pins) and (
            why := await in_thread(partial(pins.withdrawn, self._home, pinned))
        ):
            for fact in decide(self._journal.now, CloseSession(reason=why, cancel=True), "", self._journal.clock()):
                self._record(*fact)
            raise asyncio.CancelledError

    async def _open(self) -> Chat:
        folder, session = self._journal.folder, self._journal.now.session

        def read() -> tuple[str, ProviderConfig]:
            setup = folder.whole(parse_line(next(folder.log.lines()))).payload
            self._conversation = Conversation(setup["instructions"])
            for event in map(parse_line, folder.log.lines(folder.log.position(session.context_seq - 1))):
                if event.kind in KINDS:
                    self._conversation.apply(folder.whole(event))
            return setup["provider"], validate(ProviderConfig, setup["provider_settings"], "The Session's provider")

        chat = self._home.chat(*await in_thread(read))
        self.held.push_async_callback(chat.close)
        await self._runtime()
        return chat

    async def _runtime(self) -> LocalToolRuntime:
        session = self._journal.now.session
        approvals = session.policy.approvals

        def build() -> None:
            with_skills = any(pin.kind == "skill" for pin in session.pins)
            self._runtimes[approvals] = runtime = self._home.runtime(approvals, with_skills=with_skills)
            self.held.push_async_callback(in_thread, runtime.close)

        if approvals not in self._runtimes:
            await in_thread(build)
        return self._runtimes[approvals]

    async def _tools(self) -> list[ToolExecutor[Any]]:
        tools = {tool.name: tool for tool in (await self._runtime()).tools()}
        if (allowed := self._journal.now.session.policy.tools) is None:
            return list(tools.values())
        for name in allowed:
            if name not in tools:
                message = f"The Session's policy names the tool '{name}', which is not available."
                raise ForgeError(Code.VALIDATION, message, hint=suggest(name, tools))
        return [tools[name] for name in dict.fromkeys(allowed)]

    async def _checkpoint(self, reason: str, *, by_agent: bool, call_id: str | None = None) -> None:
        if self._journal.now.session.policy.checkpoints:
            await checkpoints.save(self._home, self._journal, reason, by_agent=by_agent, call_id=call_id)

    def _record(self, kind: str, payload: dict[str, Any]) -> Event:
        event = self._journal.record(kind, payload)
        self._conversation.apply(event)
        return event

    @property
    def _turn(self) -> Turn:
        turn = self._journal.now.turn
        assert turn
        return turn


def _refusal(call: ToolCall, offered: list[str], truncated: bool) -> ForgeError | None:
    if truncated:
        message, hint = "Your reply hit its length limit, so this call may be cut short.", "Make it smaller."
    elif call.name not in offered:
        message, hint = f"There is no tool '{call.name}'.", suggest(call.name, offered)
    elif MARK in call.arguments:
        # Otherwise a file that was read and written back would lose its secrets.
        message, hint = "The arguments hold the mark that stands for a secret.", "Leave that text as it is."
    else:
        return None
    return ForgeError(Code.VALIDATION, f"{message} Nothing was run.", hint=hint, origin="tool")
