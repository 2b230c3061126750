"""The one port that a sandbox can reach: the vendors' APIs without a key, and a proxy to declared hosts."""

import asyncio
import json
import re
import resource
import secrets
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import h11
from pydantic_core import from_json

from forge.protocol.canonical import canonical
from forge.providers import proxy, streams
from forge.providers.dialects import CHAT, MESSAGES, RESPONSES, Json, Request
from forge.providers.grant import Grant
from forge.providers.models import Models
from forge.providers.peer import Peer, Refusal
from forge.providers.reply import failure

__all__ = ["Gateway", "Grant"]

MAX_CONNECTIONS = 4096
_TURNS_TO_ACCEPT = 5
_DIALECTS = {f"/v1{dialect.path}": dialect for dialect in (CHAT, RESPONSES, MESSAGES)}


class Gateway:
    """Use with `async with`, inside that of `models`. Without a provider it is only a proxy."""

    port: int

    def __init__(self, models: Models | None, provider: str | None, hosts: Sequence[str]) -> None:
        self._models = models
        self._provider = provider
        self._model = models.config(provider).model if models and provider else ""
        self._params = models.config(provider).params if models and provider else {}
        self._allowed = proxy.addresses(hosts)
        self._grants: dict[bytes, Grant] = {}
        """By each header value that carries a grant's token."""
        self._connections: dict[asyncio.Task[None], Grant | None] = {}
        # The rest of this process needs file descriptors too.
        self._most_connections = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        # asyncio takes several turns to hand over a connection, and leaks one that is on its way when a server closes.
        asyncio.get_running_loop().remove_reader(self._server.sockets[0].fileno())
        for _turn in range(_TURNS_TO_ACCEPT):
            await asyncio.sleep(0)
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def grant(self) -> Grant:
        """One for each sandboxed process."""
        token, address = f"forge-{secrets.token_hex(16)}", f"127.0.0.1:{self.port}"
        env = {
            "OPENAI_BASE_URL": f"http://{address}/v1",
            "OPENAI_API_KEY": token,
            "ANTHROPIC_BASE_URL": f"http://{address}",
            "ANTHROPIC_API_KEY": token,
        }
        if self._allowed:
            # No NO_PROXY: a declared host may be on loopback too, so the gateway also takes proxied calls to itself.
            names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
            env |= dict.fromkeys(names, f"http://forge:{token}@{address}")
        credentials = [token.encode(), f"Bearer {token}".encode(), b"Basic " + b64encode(f"forge:{token}".encode())]

        def revoke() -> None:
            for credential in credentials:
                self._grants.pop(credential, None)
            for task, owner in self._connections.items():
                if owner is grant:
                    task.cancel()

        grant = Grant(env, revoke)
        self._grants |= dict.fromkeys(credentials, grant)
        return grant

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= self._most_connections:
            # Whose connection this is cannot be known, and one side must not be able to make the other fail cases.
            message = f"The sandboxed programs hold over {self._most_connections} connections to the gateway."
            error = failure(message, "Lower the concurrency, or have the program reuse one client.")
            for grant in self._grants.values():
                grant.fail(error)
            writer.transport.abort()
            return
        task = asyncio.create_task(self._serve(Peer(reader, writer)))
        self._connections[task] = None
        task.add_done_callback(self._connections.pop)
        task.add_done_callback(lambda task: writer.transport.abort() if task.cancelled() else writer.close())

    async def _serve(self, peer: Peer) -> None:
        with suppress(OSError, h11.LocalProtocolError):
            try:
                while request := await peer.request():
                    try:
                        await self._route(peer, request)
                    finally:
                        del peer.held[peer]
            except Refusal as refusal:
                await peer.refuse(refusal)

    async def _route(self, peer: Peer, request: h11.Request) -> None:
        headers = dict(request.headers)
        address, path = proxy.destination(request)
        itself = address in (None, ("127.0.0.1", self.port))
        if address and (request.method == b"CONNECT" or not itself):
            self._admit(peer, 407, headers.get(b"proxy-authorization"))
            if not (itself or address in self._allowed):
                raise Refusal(403, f"{address[0]}:{address[1]} is not among the suite's hosts. Add it there.")
            await proxy.forward(peer, request, address, path)
            return
        grant = self._admit(peer, 401, headers.get(b"x-api-key"), headers.get(b"authorization"))
        data, path = await peer.body(), path.partition("?")[0]
        if self._models is None or self._provider is None:
            message = "The program called a model, but the suite's runner has no provider."
            raise grant.fail(failure(message, "Name one under [runner] in suite.toml."))
        if path == "/v1/models":
            listing = {"object": "list", "data": [{"id": self._model, "object": "model"}], "has_more": False}
            await peer.send(200, canonical(listing), "application/json")
        elif request.method == b"POST" and path in _DIALECTS:
            body, dialect = _json_object(data), _DIALECTS[path]
            stream, options = body.pop("stream", False), body.pop("stream_options", None)
            betas = ",".join(re.findall(r"[\w.-]+", headers.get(b"anthropic-beta", b"").decode("ascii", "ignore")))
            asked = Request(dialect, body, betas or None)
            # The vendor would be the sandbox's way to the network, at a price that no budget can bound.
            if tool := asked.hosted_tool(self._params):
                message = f"The program asked the server for {tool[:100]!r}, which the gateway does not allow."
                raise grant.fail(failure(message, "To allow it, put it in the provider's params."))
            answer = await grant.ask(self._models, self._provider, asked)
            if stream:
                await peer.send(200, streams.events(dialect, answer, options), "text/event-stream")
            else:
                await peer.send(200, json.dumps(answer).encode(), "application/json")
        else:
            message = f"The program called {path[:100]}, which the gateway does not serve."
            raise grant.fail(failure(message, f"It serves POST to {', '.join(_DIALECTS)}."))

    def _admit(self, peer: Peer, status: int, *credentials: bytes | None) -> Grant:
        task = asyncio.current_task()
        for credential in credentials:
            if task and (grant := self._grants.get(credential or b"")):
                self._connections[task], peer.held = grant, grant.held
                return grant
        raise Refusal(status, "Use the API key and proxy variables that Forge put in the program's environment.")


def _json_object(data: bytes) -> Json:
    try:
        # This parser limits nesting to 200, well short of where encoding the request again would overflow the stack.
        body = from_json(data)
        canonical(body)
    except ValueError as error:
        raise Refusal(400, f"The request is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(400, "The request is not a JSON object.")
    return body
