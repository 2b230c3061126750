"""One HTTP/1.1 connection from a sandboxed program."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from http import HTTPStatus

import h11

MAX_HEAD_BYTES = 64 << 10
MAX_BODY_BYTES = 32 << 20
MAX_HELD_BYTES = 256 << 20
_IDLE_SECONDS = 60


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES - 1)
        self.held = Counter[Peer]()
        """The size of the request in hand on each of this program's connections."""

    async def request(self) -> h11.Request | None:
        """The head of the next request, or None once the program has gone."""
        if self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        if self.http.our_state is not h11.IDLE:
            return None
        event = await self._event()
        return event if isinstance(event, h11.Request) else None

    async def body(self) -> bytes:
        if self.http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._event(), h11.Data):
            body += event.data
            self.held[self] = len(body)
            if len(body) > MAX_BODY_BYTES or self.held.total() > MAX_HELD_BYTES:
                body.clear()  # the refusal's traceback would keep it
                together = f"a program's unanswered requests {MAX_HELD_BYTES >> 20} MiB together"
                raise Refusal(413, f"A request may have at most {MAX_BODY_BYTES >> 20} MiB, and {together}.")
        return bytes(body)

    async def send(self, status: int, body: bytes, content_type: str, *more: tuple[str, str]) -> None:
        headers = [("content-type", content_type), ("content-length", str(len(body))), *more]
        self._write(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers))
        self._write(h11.Data(data=body))
        self._write(h11.EndOfMessage())
        await self.writer.drain()

    async def refuse(self, refusal: Refusal) -> None:
        """Ends the connection, with an error that both vendors' SDKs show and neither retries."""
        error = {"type": "error", "error": {"type": "forge_gateway", "message": f"Forge's gateway: {refusal}"}}
        headers = [("x-should-retry", "false"), ("connection", "close")]
        if refusal.status == 407:
            headers.append(("proxy-authenticate", 'Basic realm="forge"'))
        await self.send(refusal.status, json.dumps(error).encode(), "application/json", *headers)
        # Closing on unread input resets the connection, and the program would see that instead of the reason.
        self.writer.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while await self.reader.read(1 << 16):
                    pass

    def _write(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")

    async def _event(self) -> object:
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                while (event := self.http.next_event()) is h11.NEED_DATA:
                    # h11 measures only a head that is incomplete, so it is never given more than the limit.
                    self.http.receive_data(await self.reader.read(MAX_HEAD_BYTES - len(self.http.trailing_data[0])))
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise Refusal(
                    431, f"A request's URL and headers may have at most {MAX_HEAD_BYTES >> 10} KiB."
                ) from None
            raise Refusal(error.error_status_hint, "That is not an HTTP/1.1 request.") from None
        return event
