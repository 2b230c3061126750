"""A model server that only one node can reach, or whose key only that node holds. The caller meters and caches."""

import json
import os
import socket
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from forge.cluster.node import Node
from forge.cluster.peer import Frame, Line, Lost, answer
from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import faults
from forge.providers.backend import Listener
from forge.providers.dialects import CHAT, MESSAGES, RESPONSES, Dialect, Request
from forge.providers.faults import Fault
from forge.providers.streaming import StreamingServer
from forge.workers.confinement import blotted

DIALECTS = {dialect.path: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}


def provider_name(config: ProviderConfig) -> str:
    """By what answers, so that a node can never stand in for a provider with another server or model."""
    return f"providers/{digest_of([config.api, config.url, config.model])[:16]}"


class ProviderActor:
    def __init__(self, name: str, config: ProviderConfig) -> None:
        if config.api not in ("openai", "anthropic"):
            message = f"The provider '{name}' is not a server, so a node cannot offer it."
            raise ForgeError(Code.VALIDATION, message, hint='Name one with api = "openai" or "anthropic".')
        self.facts: dict[str, Any] = {"model": config.model, "url": config.url}
        # The client that can hang up, so that a cancelled request stops the model too.
        self.server, self._config = StreamingServer(name, config), config

    async def converse(self, connection: socket.socket) -> None:
        await answer(connection, {"post": self.post})

    async def post(self, path: str, data: str, betas: str | None) -> Frame:
        request = Request(DIALECTS[path], json.loads(data), betas)
        if request.body.get("model") != self._config.model:
            raise ForgeError(Code.PERMISSION_DENIED, f"This node offers only the model '{self._config.model}'.")
        try:
            reply, seconds = await self.server.post(request, json.dumps(request.body).encode())
        except Fault as fault:
            key = {"key": os.environ.get(self._config.key_variable or "", "").strip()}
            return {"fault": asdict(replace(fault, said=blotted(fault.said, key)))}
        return {"reply": b64encode(reply).decode(), "seconds": seconds}


class ActorBackend:
    def __init__(self, node: Node, name: str, config: ProviderConfig) -> None:
        self.address = config.url or ""
        self.dialects: tuple[Dialect, ...] = (MESSAGES,) if config.api == "anthropic" else (CHAT, RESPONSES)
        self._name, self._line = name, Line(node, provider_name(config))

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        try:
            done = await self._line.call("post", path=request.dialect.path, data=data.decode(), betas=request.betas)
        except Lost as lost:
            raise faults.broken_off(lost.message) from None
        except ForgeError as error:
            raise faults.unreachable(error.message, retries=3 * error.retryable) from None
        if fault := done.get("fault"):
            raise Fault(**{**fault, "code": Code(fault["code"])})
        return b64decode(done["reply"]), done["seconds"]

    def failure(self, fault: Fault, attempts: int) -> ForgeError:
        return fault.error(self._name, f"{self.address} (through the cluster)", fault.said, attempts)

    async def close(self) -> None:
        await self._line.close()


def offered(node: Node, providers: Mapping[str, ProviderConfig]) -> dict[str, ActorBackend]:
    names = {one.name for one, facts in node.survey("providers/").items() if facts}
    return {name: ActorBackend(node, name, one) for name, one in providers.items() if provider_name(one) in names}
