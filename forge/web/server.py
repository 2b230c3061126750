"""Puts the server together, and runs it on loopback."""

from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from forge.protocol.errors import Code, ForgeError
from forge.session import loopback
from forge.session.detached import DetachedForgeClient
from forge.web import history, openapi, sessions
from forge.web.controller import ControllerLink, Program
from forge.web.guard import Guard, stored_token
from forge.web.replies import answering, reply

USUAL_PORT = 7463


class Address(NamedTuple):
    origin: str
    token: str
    ticket: str

    @property
    def url(self) -> str:
        return f"{self.origin}/?token={self.token}"


async def serve(
    root: Path, port: int | None, controller: Program | ForgeError, on_ready: Callable[[Address], None], *, renew: bool
) -> None:
    """Turns run in a process of their own, so stopping the server, or its crash, interrupts none."""
    async with DetachedForgeClient(root) as client:
        home = client.home
        home.make_room()
        token = stored_token(home.workspace.store_path, renew=renew)
        link = ControllerLink(home.root, controller)

        async def page(request: Request) -> object:
            with suppress(ForgeError):  # Sessions and history need no controller, and the other views will say so.
                await link.start()
            text = files(__package__).joinpath("static", "index.html").read_text(encoding="utf-8")
            return HTMLResponse(text.replace("ASSETS", f"/assets/{token}"))

        async def about(request: Request) -> object:
            return {"name": home.root.name, "root": str(home.root)}

        async def document(request: Request) -> object:
            return openapi.document()

        routes = [
            Route("/", answering(page)),
            Route("/openapi.json", answering(document)),
            Route("/api/workspace", answering(about)),
            *sessions.routes(client),
            *history.routes(home),
            *link.routes(),
            Mount("/assets/{token}", StaticFiles(packages=[("forge.web", "static")])),
        ]
        guard = Guard(Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route}), token)
        # No access log, since a URL may hold the token.
        config = uvicorn.Config(
            guard,
            lifespan="off",
            ws="none",
            access_log=False,
            log_level="critical",
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        with loopback.listener(USUAL_PORT if port is None else port, or_any=port is None) as listener:
            on_ready(Address(f"http://127.0.0.1:{listener.getsockname()[1]}", token, guard.ticket()))
            await client.start_host()
            try:
                await uvicorn.Server(config).serve([listener])
            finally:
                await link.close()


def _no_such_route(request: Request, raised: Exception) -> Response:
    assert isinstance(raised, HTTPException)
    error = ForgeError(Code.VALIDATION, f"{raised.detail}.", hint="See /openapi.json.", origin="server")
    response = reply({"error": error.to_json()}, raised.status_code)
    response.headers.update(raised.headers or {})
    return response
