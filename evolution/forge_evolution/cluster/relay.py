"""A node's model calls go to the controller, which has the keys, the cache and the budget."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from forge.cluster.peer import Frame, Handlers, Peer
from forge.cluster.providers import DIALECTS
from forge.protocol.canonical import digest_of
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import Models, Reply
from forge.providers.dialects import Json, Request
from forge_evolution.cluster.outputs import read_reply
from forge_evolution.running.job import SIDES, Job


class RelayedModels(Models):
    def __init__(self, configs: Mapping[str, ProviderConfig], controller: Peer) -> None:
        self._configs, self._controller = configs, controller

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
        asked = {"messages": messages, "params": params, "tools": [tool.to_json() for tool in tools]}
        return read_reply(await self._controller.call("complete", provider=provider, side=side, repeat=repeat, **asked))

    async def relay(
        self, provider: str, request: Request, *, side: str, repeat: int, asked: Counter[str]
    ) -> tuple[Reply, Json]:
        config = self.config(provider)
        name = digest_of(request.pinned(config.model, config.params).body)
        before = {name: asked[name]}
        asked[name] += 1
        sent = [request.dialect.path, request.body, request.betas]
        reply, body = await self._controller.call(
            "relay", provider=provider, side=side, repeat=repeat, request=sent, asked=before
        )
        return read_reply(reply), body


def serve_models(job: Job, models: Models) -> Handlers:
    def admit(provider: str, side: str) -> None:
        # A judge's saved replies quote the expected answers.
        if side not in SIDES or provider not in job.provider_names(side):
            raise ForgeError(Code.PERMISSION_DENIED, f"A node asked for '{provider}', which is not the runner's.")

    async def complete(
        provider: str, side: str, repeat: int, messages: list[Json], params: Json | None, tools: list[Frame]
    ) -> Frame:
        admit(provider, side)
        schemas = list(map(ToolSchema.model_validate, tools))
        return asdict(await models.complete(provider, messages, side=side, repeat=repeat, params=params, tools=schemas))

    async def relay(provider: str, side: str, repeat: int, request: list[Any], asked: dict[str, int]) -> object:
        admit(provider, side)
        sent = Request(DIALECTS[request[0]], *request[1:])
        reply, body = await models.relay(provider, sent, side=side, repeat=repeat, asked=Counter(asked))
        return asdict(reply), body

    return {"complete": complete, "relay": relay}
