"""One evaluation's metered access to its providers."""

import asyncio
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from forge.protocol.canonical import digest_of
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.provider import ProviderConfig
from forge.providers import recording
from forge.providers.backend import Backend
from forge.providers.cache import Cache, Entry
from forge.providers.dialects import Json, Request, conversation, overlay
from forge.providers.endpoint import Endpoint
from forge.providers.meter import Budget, Meter
from forge.providers.recording import Recording
from forge.providers.reply import Reply, failure
from forge.providers.server import Server

# Not canonical JSON: a model fills in a schema's properties in the order given, so order is part of a request.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Models:
    """Use with `async with`.

    `recordings` holds the frozen bytes of those being replayed; `root` is where one being recorded is written.
    `backends` answer for the providers that are not servers within reach, and are closed with this.
    Replies are saved under `run`. Without `reuse` only those are read, which is how an interrupted run resumes.
    """

    def __init__(
        self,
        configs: Mapping[str, ProviderConfig],
        *,
        root: Path,
        recordings: Mapping[str, bytes],
        cache_dir: Path,
        run: str,
        reuse: bool,
        budget: Budget,
        backends: Mapping[str, Backend] = frozendict(),
    ) -> None:
        self._configs = configs
        self._root = root
        self._run = run
        self._reuse = reuse
        self._cache = Cache(cache_dir)
        self._meter = Meter(budget)
        self.usage = self._meter.usage
        self._in_flight: dict[tuple[bytes, str | None], asyncio.Event] = {}
        self._endpoints = {
            name: Endpoint(name, config, self._meter, backends.get(name) or Server(name, config))
            for name, config in configs.items()
            if config.api != "replay"
        }
        self._recordings = {
            name: self._load(name, config.recording, recordings) for name, config in configs.items() if config.recording
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._cache.close)
            for endpoint in self._endpoints.values():
                stack.push_async_callback(endpoint.backend.close)
            for tape in self._recordings.values():
                stack.callback(tape.save, self._root)

    def config(self, provider: str) -> ProviderConfig:
        if provider not in self._configs:
            hint = suggest(provider, self._configs)
            raise ForgeError(Code.VALIDATION, f"There is no provider '{provider}'.", hint=hint)
        return self._configs[provider]

    async def complete(
        self,
        provider: str,
        messages: list[Json],
        *,
        side: str,
        repeat: int,
        params: Mapping[str, Any] | None = None,
        tools: Sequence[ToolSchema] = (),
    ) -> Reply:
        """`params` win over the provider's."""
        config = self.config(provider)
        params = overlay(config.params, params) if params else config.params
        request = conversation(config.api, config.model, messages, params, tools)
        if config.api != "replay":
            return (await self._ask(provider, request, side, (repeat,)))[0]
        if config.record is None:
            return self._replay(provider, request, (repeat,)).reply()
        live = self._configs[config.record]
        sent = conversation(live.api, live.model, messages, overlay(live.params, params), tools)
        reply, _ = await self._ask(config.record, sent, side, (repeat,))
        self._recordings[provider].add(request, (repeat,), reply, None, steady=sent.deterministic)
        return reply

    async def relay(
        self, provider: str, request: Request, *, side: str, repeat: int, asked: Counter[str]
    ) -> tuple[Reply, Json]:
        """Answers a program's own request, with the provider's model and params in place of the program's.

        `asked` counts this case's requests, so that a program which samples one five times gets five replies.
        """
        config = self.config(provider)
        request = request.pinned(config.model, config.params)
        name = digest_of(request.body)
        draw = (repeat, asked[name])
        asked[name] += 1
        if config.api != "replay":
            return await self._ask(provider, request, side, draw)
        if config.record is None:
            line = self._replay(provider, request, draw)
            try:
                return line.reply(), request.dialect.read(json.dumps(line.body).encode()).body
            except ValueError:
                raise failure(f"{config.recording}: {line.request} holds no reply.", "Record it again.") from None
        live = self._configs[config.record]
        sent = request.pinned(live.model, overlay(live.params, config.params))
        reply, body = await self._ask(config.record, sent, side, draw)
        self._recordings[provider].add(request, draw, reply, body, steady=sent.deterministic)
        return reply, body

    def _replay(self, provider: str, request: Request, draw: tuple[int, ...]) -> recording.Line:
        line = self._recordings[provider].find(request, draw)
        self.usage.replayed += 1
        return line

    async def _ask(self, provider: str, request: Request, side: str, draw: tuple[int, ...]) -> tuple[Reply, Json]:
        endpoint, dialect = self._endpoints[provider], request.dialect
        if dialect not in endpoint.backend.dialects:
            spoken = endpoint.backend.dialects[0]
            raise failure(
                f"The program called the {dialect.api} API at {dialect.path}, "
                f"but provider '{provider}' speaks {spoken.api} at {spoken.path}.",
                f'Give the suite a provider with api = "{dialect.api}".',
            )
        data = _encode(dict(sorted(request.body.items()))).encode()
        key = blake3(f"{endpoint.backend.address}{dialect.path}\n{request.betas}\n{draw}\n".encode() + data).digest()
        # A sampled reply stays on its side, so that a winner's luck never becomes the next baseline.
        flight = (key, None if self._reuse and request.deterministic else side)
        while (landed := self._in_flight.get(flight)) is not None:
            await landed.wait()
        if entry := self._saved(key, side, either_side=flight[1] is None):
            self.usage.cached += 1
            completion = dialect.read(entry.answer)
            return completion.reply(cost=entry.cost, seconds=entry.seconds, cached=True), completion.body
        self._in_flight[flight] = asyncio.Event()
        try:
            reply, completion, answer = await endpoint.ask(request, data)
            whole = completion.is_whole(request.output_limit)
            self._cache.add(key, Entry(self._run, side, whole, reply.seconds, reply.cost, answer))
            return reply, completion.body
        finally:
            self._in_flight.pop(flight).set()

    def _saved(self, key: bytes, side: str, *, either_side: bool) -> Entry | None:
        usable = [
            entry
            for entry in self._cache.entries(key)
            if (either_side or entry.side == side) and (entry.run == self._run or (self._reuse and entry.whole))
        ]
        # A resumed run sees what it saw before, even if another run has asked since.
        return min(usable, key=lambda entry: entry.run != self._run, default=None)

    def _load(self, name: str, path: str, frozen: Mapping[str, bytes]) -> Recording:
        live = self._configs[name].record
        if live is None:
            if path not in frozen:
                hint = 'Correct the path, or add record = "<a live provider>" to make it.'
                raise ForgeError(Code.VALIDATION, f"Provider '{name}': the recording {path} is missing.", hint=hint)
            return Recording(path, frozen[path])
        if live not in self._endpoints:
            message = f"Provider '{name}' records '{live}', which is not a live provider."
            raise ForgeError(Code.VALIDATION, message, hint=suggest(live, self._endpoints))
        return Recording(path, recording.read(self._root, path))
