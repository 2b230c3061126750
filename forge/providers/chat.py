"""A conversation's next reply, streamed. Nothing is cached, and nothing that a server may have begun is repeated."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from forge.protocol.conversation import Message, ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import faults, transcript
from forge.providers.backend import Backend, Listener
from forge.providers.dialects import CHAT, Request
from forge.providers.endpoint import backoff
from forge.providers.faults import Fault
from forge.providers.streaming import StreamingServer
from forge.providers.tariff import Tariff

MAX_REQUEST_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class ChatReply:
    message: Message
    model: str
    """As the server reported it."""
    input_tokens: int
    """Both counts are 0 if the server gave none."""
    output_tokens: int
    cost: float | None
    truncated: bool
    """It hit a limit on its length, so its last tool call may be incomplete."""


class Chat:
    """Holds no conversation, so one serves any number of them at once, on one event loop."""

    def __init__(self, name: str, config: ProviderConfig, backend: Backend | None = None) -> None:
        if config.api == "replay":
            raise ForgeError(
                Code.VALIDATION,
                f"Provider '{name}' replays a recording, so it cannot hold a conversation.",
                hint='Use one with api = "openai", "anthropic" or "python".',
            )
        self._config = config
        self._backend = backend or StreamingServer(name, config)
        self._tariff = Tariff(config)

    @property
    def context_window(self) -> int | None:
        return self._tariff.context_window

    async def close(self) -> None:
        await self._backend.close()

    async def reply(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSchema],
        on_text: Listener,
        on_retry: Listener | None = None,
    ) -> ChatReply:
        """`on_text` hears the reply's text piece by piece, and `on_retry` why another attempt is about to be made."""
        request = transcript.request(self._config, messages, tools)
        data = _encoded(request)
        strikes = Counter[str]()
        while True:
            try:
                return await self._attempt(request, data, on_text)
            except Fault as fault:
                error = self._backend.failure(fault, strikes.total() + 1)
                if not fault.turned_away or fault.is_last(strikes, self._config.retries):
                    raise error from None
                pause = backoff(fault, strikes.total())
                strikes[fault.reason] += 1
            if on_retry is not None:
                await on_retry(error.message)
            await asyncio.sleep(pause)

    async def _attempt(self, request: Request, data: bytes, on_text: Listener) -> ChatReply:
        heard = False

        async def hear(text: str) -> None:
            nonlocal heard
            heard = True
            await on_text(text)

        answer, seconds = await self._backend.post(request, data, hear)
        try:
            completion = request.dialect.read(answer)
            message = transcript.reply(request.dialect, completion)
        except ValueError:
            raise faults.from_body(answer) from None
        if message.text and not heard:
            await on_text(message.text)
        cost = self._tariff.cost(completion.tokens, completion.body) if completion.tokens else None
        used = completion.reply(cost=cost, seconds=seconds, cached=False)
        return ChatReply(message, used.model, used.input_tokens, used.output_tokens, cost, used.truncated)


def _encoded(request: Request) -> bytes:
    usage = {"stream_options": {"include_usage": True}} if request.dialect is CHAT else {}
    text = json.dumps({**request.body, "stream": True, **usage}, separators=(",", ":"), ensure_ascii=False)
    # Bytes that were not UTF-8 reach Python as lone surrogates, which servers refuse even when escaped.
    data = text.encode(errors="replace")
    if len(data) > MAX_REQUEST_BYTES:
        message = f"The conversation is over {MAX_REQUEST_BYTES >> 20} MiB, so it was not sent."
        raise ForgeError(Code.VALIDATION, message, hint="Start a fresh context, or use fewer and smaller images.")
    return data
