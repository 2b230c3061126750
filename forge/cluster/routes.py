"""An application's routes on loopback: a POST of JSON is a message to an actor, and its answer is the reply."""

import asyncio
import hmac
import json
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from forge.cluster.services import Deployment
from forge.protocol.errors import Code, ForgeError, suggest
from forge.session import loopback

MAX_BODY = 4 * 2**20
_STATUS = {Code.VALIDATION: 400, Code.PERMISSION_DENIED: 403, Code.CONFLICT: 409, Code.WORKER_LOST: 503}


class Routes:
    def __init__(self, deployment: Deployment) -> None:
        self.token = secrets.token_urlsafe(24)
        self._deployment = deployment
        self._actors = {actor.route: actor.name for actor in deployment.actors if actor.route}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, value = await self._answer(Request(scope, receive))
        except ForgeError as error:
            status, value = 500 if error.origin == "application" else _STATUS.get(error.code, 500), error
        except ClientDisconnect:
            return
        body = json.dumps({"error": value.to_json()} if isinstance(value, ForgeError) else value)
        await Response(body, status, media_type="application/json")(scope, receive, send)

    @asynccontextmanager
    async def exposed(self, port: int) -> AsyncIterator[str]:
        config = uvicorn.Config(self, lifespan="off", ws="none", log_level="critical", timeout_graceful_shutdown=1)
        with loopback.listener(port) as listener:
            serving = asyncio.create_task((server := _Server(config)).serve([listener]))
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                await serving

    async def _answer(self, request: Request) -> tuple[int, Any]:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {self.token}".encode()):
            hint = "Send the one that `forge app up` printed, as `Authorization: Bearer TOKEN`."
            return 401, ForgeError(Code.PERMISSION_DENIED, "The token is missing or wrong.", hint=hint)
        if (path := request.scope["path"]) not in self._actors:
            return 404, ForgeError(Code.VALIDATION, "There is no such route.", hint=suggest(path, self._actors))
        if request.method != "POST":
            return 405, ForgeError(Code.VALIDATION, "A route takes only POST.", hint="Send the message as JSON.")
        body = bytearray()
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY:
                return 413, ForgeError(Code.VALIDATION, f"A message may have at most {MAX_BODY >> 20} MiB.")
        try:
            # This parser limits nesting to 200, well short of where passing the message on would overflow the stack.
            message = from_json(body, allow_inf_nan=False)
        except ValueError as error:
            raise ForgeError(Code.VALIDATION, f"The message is not JSON: {error}.", hint="Quote a text.") from None
        return 200, await self._deployment.ask(self._actors[path], message)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the node's."""
        yield
