"""Who may talk to the server: every request names a loopback host, comes from no other site, and has the token."""

import hmac
import re
import secrets
import time
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forge.protocol.errors import Code, ForgeError
from forge.store.disk import locked, replace_file

TICKET_SECONDS = 120
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def stored_token(store: Path, *, renew: bool = False) -> str:
    """Kept where no tool can read it, so that an open page outlasts a restart of the server."""
    file = store / "serve.token"
    with locked(store / "locks" / "token"):
        if renew or not (file.exists() and re.fullmatch(b"[0-9a-f]{48}", file.read_bytes())):
            replace_file(file, secrets.token_hex(24).encode(), 0o600)
        return file.read_text()


class Guard:
    """No cookie is used, because a browser would send it to every other port of this machine too."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._tickets: dict[str, float] = {}

    def ticket(self) -> str:
        """Stands in for the token once, in a browser's command line, which other users can read."""
        self._tickets[ticket := secrets.token_hex(16)] = time.monotonic() + TICKET_SECONDS
        return ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._instead(HTTPConnection(scope)) or self._app)(scope, receive, send_guarded)

    def _instead(self, request: HTTPConnection) -> Response | None:
        # Any port will do, so that an SSH tunnel works.
        if not _LOOPBACK.fullmatch(host := request.headers.get("host", "")):
            return _refusal(403, "The request names another host.", "Use 127.0.0.1 or localhost.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal(403, "The request comes from another site.", None)
        if self._tickets.pop(request.query_params.get("ticket", ""), 0) > time.monotonic():
            return RedirectResponse(f"/?token={self._token}", 303)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        # A module's imports carry no query, so the page's own files have the token in their path.
        asset = re.match(r"/assets/([^/]*)/", request.scope["path"])
        given = bearer if scheme.lower() == "bearer" else asset[1] if asset else request.query_params.get("token", "")
        if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return _refusal(401, "The request lacks this server's token.", "Use the URL that `forge serve` printed.")
        return None


def _refusal(status: int, message: str, hint: str | None) -> Response:
    error = ForgeError(Code.PERMISSION_DENIED, message, hint=hint, origin="server")
    return JSONResponse({"error": error.to_json()}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
