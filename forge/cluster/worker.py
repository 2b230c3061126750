"""The actors of `forge worker`."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from forge.cluster import names
from forge.cluster.evaluator import EvaluatorActor
from forge.cluster.node import Actor, Node
from forge.sandbox import select
from forge.workspace.layout import Workspace
lazy from forge.cluster.providers import ProviderActor, provider_name
lazy from forge.cluster.sessions import SessionActor
lazy from forge.cluster.tools import ToolWorkerActor
lazy from forge.session.local import LocalForgeClient


@dataclass(frozen=True)
class Offer:
    controller: str | None
    slots: int
    allowed: Sequence[str]
    workspace: Path | None
    name: str | None
    providers: Sequence[str]

    @asynccontextmanager
    async def actors(self, node: Node) -> AsyncIterator[list[str]]:
        async with AsyncExitStack() as held:
            spawned: list[str] = []
            keys: list[str] = []

            async def spawn(name: str, actor: Actor, *, alone: bool) -> None:
                await held.enter_async_context(node.hosting(name, actor, alone=alone))
                spawned.append(name)

            for name in self.providers:
                config = Workspace.open(self.workspace or Path()).config().provider(name, "--provider")
                provider = ProviderActor(name, config)
                held.push_async_callback(provider.server.close)
                keys += config.variables
                if provider_name(config) not in spawned:
                    await spawn(provider_name(config), provider, alone=False)
            if self.workspace:
                root = self.workspace.resolve()
                name = self.name or names.workspace_name(root)
                await spawn(names.tools(name), ToolWorkerActor(root), alone=True)
                client = await held.enter_async_context(LocalForgeClient(root))
                await spawn(names.sessions(name), SessionActor(client), alone=True)
            if self.controller:
                sandbox = select(os.environ.get("FORGE_SANDBOX") or "auto").name
                evaluator = EvaluatorActor(self.controller, self.slots, self.allowed, keys)
                evaluator.facts["sandbox"] = sandbox
                await spawn(names.EVALUATOR, evaluator, alone=False)
            yield spawned
