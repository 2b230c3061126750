"""Sessions on a `forge serve`. A lost connection is made again, which command ids and `seq` make safe."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import parse_qs, urlsplit

import httpx2

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event, parse_event
from forge.protocol.session_commands import ID_PATTERN, MAX_COMMAND_BYTES, Command, Receipt
from forge.protocol.session_state import Snapshot
from forge.session.client import ForgeClient
from forge.session.folder import no_session

_PAUSE_SECONDS = 0.1
_SILENCE_SECONDS = 60
"""A stream's server pings four times in this time."""


class RemoteForgeClient(ForgeClient):
    def __init__(self, url: str, token: str | None = None, *, patience: float = 30) -> None:
        """`url` is as `forge serve` prints it. `patience` is the seconds for which a server may be away."""
        try:
            parts = urlsplit(url)
            _ = parts.port  # raises if it is not one
        except ValueError:
            parts = urlsplit("")
        token = token or parse_qs(parts.query).get("token", [""])[0]
        if parts.scheme not in ("http", "https") or not parts.hostname or not re.fullmatch(r"[!-~]+", token):
            hint = "Give the whole URL that `forge serve` printed."
            raise ForgeError(Code.VALIDATION, "The server's URL needs http://, a host and a token.", hint=hint)
        is_local = parts.hostname in ("127.0.0.1", "localhost", "::1")
        if parts.scheme == "http" and not is_local:
            hint = "Reach the server through an SSH tunnel, or over https."
            raise ForgeError(Code.VALIDATION, "The token would cross the network in the clear.", hint=hint)
        self._origin, self._patience = f"{parts.scheme}://{parts.netloc}", patience
        self._has_answered = False
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"},
            trust_env=not is_local,
            # Loading certificates takes longer than a command does.
            verify=parts.scheme == "https",
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=8),
        )

    async def execute(self, command: Command) -> Receipt:
        return Receipt.model_validate_json(await self._request("POST", "/api/commands", command.to_wire()))

    async def get_snapshot(self, session_id: str) -> Snapshot:
        return Snapshot.model_validate_json(await self._request("GET", _path(session_id)))

    async def list_sessions(self) -> list[Snapshot]:
        return list(map(Snapshot.model_validate, json.loads(await self._request("GET", "/api/sessions"))["sessions"]))

    async def read_artifact(self, session_id: str, hash: str) -> bytes:
        if not re.fullmatch("[0-9a-f]{64}", hash):
            raise ForgeError(Code.VALIDATION, f"Session {session_id} has no artifact '{hash}'.")
        return await self._request("GET", f"{_path(session_id)}/artifacts/{hash}")

    async def subscribe(self, session_id: str, after_seq: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        url, away_since = f"{self._origin}{_path(session_id)}/events", None
        while True:
            why: object = "its stream stopped"
            asked = {"after_seq": str(after_seq), "follow": json.dumps(follow)}
            try:
                async with self._http.stream("GET", url, params=asked, timeout=_SILENCE_SECONDS) as response:
                    await self._check(response)
                    away_since = None
                    async for frame in httpx2.EventSource(response, max_event_size=MAX_COMMAND_BYTES):
                        if frame.event == "end":
                            return
                        if frame.event == "failure":
                            raise ForgeError.from_json(json.loads(frame.data)["error"])
                        if frame.event != "message" or not frame.data:
                            continue
                        event = parse_event(json.loads(frame.data))
                        if event.seq > after_seq + 1:
                            break  # a gap, which is read again and never guessed at
                        if event.seq > after_seq:
                            after_seq = event.seq
                            yield event
            except httpx2.RequestError as error:
                why = error
            away_since = await self._pause(away_since, why)

    async def close(self) -> None:
        await self._http.aclose()

    async def _request(self, method: str, path: str, content: bytes | None = None) -> bytes:
        away_since, headers = None, {"Content-Type": "application/json"} if content else None
        while True:
            try:
                response = await self._http.request(method, self._origin + path, content=content, headers=headers)
                await self._check(response)
                return response.content
            except httpx2.RequestError as error:
                away_since = await self._pause(away_since, error)

    async def _check(self, response: httpx2.Response) -> None:
        self._has_answered = True
        if response.status_code != 200:
            try:
                fields: dict[str, Any] = json.loads(await response.aread())["error"]
                error = ForgeError.from_json(fields)
            except ValueError, KeyError, TypeError:
                message = f"{self._origin} answered {response.status_code}, and not as Forge does."
                error = ForgeError(Code.WORKER_LOST, message, hint="Check the URL.")
            raise error

    async def _pause(self, away_since: float | None, why: object) -> float:
        """A server that has never answered is not waited for."""
        away_since = away_since or time.monotonic()
        if not self._has_answered or time.monotonic() - away_since > self._patience:
            message = f"Could not reach {self._origin}: {str(why) or type(why).__name__}"
            raise ForgeError(Code.WORKER_LOST, message, hint="Check that `forge serve` is running.", retryable=True)
        await asyncio.sleep(_PAUSE_SECONDS)
        return away_since


def _path(session_id: str) -> str:
    if not re.fullmatch(ID_PATTERN, session_id):
        raise no_session(session_id)
    return f"/api/sessions/{session_id}"
