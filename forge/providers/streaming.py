"""A model server that is asked for streams, or for replies that the asker may not wait for.

These go by httpx2, because pyreqwest keeps a cancelled request open, and the model at work, until its headers come.
"""

import json
import os
import ssl
import time
from functools import cache

lazy import httpx2

from forge.protocol.provider import ProviderConfig
from forge.providers import faults
from forge.providers.assembly import Assembly
from forge.providers.backend import Listener
from forge.providers.dialects import Dialect, Request
from forge.providers.faults import Fault
from forge.providers.server import CONNECT_SECONDS, MAX_REPLY_BYTES, Server

MAX_STREAM_BYTES = 128 << 20
"""Each token of a stream comes wrapped in some 300 bytes."""


class StreamingServer(Server):
    def __init__(self, name: str, config: ProviderConfig) -> None:
        super().__init__(name, config)
        self._streams: httpx2.AsyncClient | None = None

    async def close(self) -> None:
        client, self._streams = self._streams, None
        if client is not None:
            await client.aclose()

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        started = time.perf_counter()
        client = self._streams = self._streams or self._open()
        url, headers = self.address + request.dialect.path, {"anthropic-beta": request.betas} if request.betas else {}
        try:
            async with client.stream("POST", url, content=data, headers=headers) as response:
                if (status := response.status_code) != 200:
                    raise faults.from_status(self._config, status, response.headers, await _whole(response))
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    answer = await _assembled(response, request.dialect, on_text)
                else:
                    answer = await _whole(response)
        except (httpx2.RequestError, httpx2.InvalidURL, ssl.SSLError) as error:
            raise self._fault(error) from None
        return answer, time.perf_counter() - started

    def _open(self) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                headers=self._headers,
                verify=_roots(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
                trust_env=not self._local,
                # A stream may take any time, as long as it is never silent for the whole timeout.
                timeout=httpx2.Timeout(self._config.timeout, connect=CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=self._config.concurrency),
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise faults.unreachable(str(error), retries=0) from None

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError | httpx2.InvalidURL):
            return faults.unreachable(str(error), retries=1 if isinstance(error, httpx2.ConnectTimeout) else 3)
        if isinstance(error, httpx2.TimeoutException):
            return faults.timed_out(self._config)
        if isinstance(error, httpx2.SSEError):  # one event is past its limit, since the content type was checked
            return faults.too_large(MAX_REPLY_BYTES)
        return faults.broken_off(str(error))


@cache
def _roots(*_settings: str | None) -> ssl.SSLContext:
    """Shared, since reading a file of certificates takes longer than all the rest of making a client."""
    return httpx2.create_ssl_context()


async def _whole(response: httpx2.Response) -> bytes:
    answer = bytearray()
    async for chunk in response.aiter_bytes():
        answer += chunk
        if len(answer) > MAX_REPLY_BYTES:
            raise faults.too_large(MAX_REPLY_BYTES)
    return bytes(answer)


async def _assembled(response: httpx2.Response, dialect: Dialect, on_text: Listener | None) -> bytes:
    assembly, size = Assembly.of(dialect), 0
    async for event in httpx2.EventSource(response, max_event_size=MAX_REPLY_BYTES):
        if (size := size + len(event.data)) > MAX_STREAM_BYTES:
            raise faults.too_large(MAX_STREAM_BYTES)
        if (text := assembly.add(event.data)) and on_text is not None:
            await on_text(text)
        if assembly.ended:
            break
    return json.dumps(assembly.body()).encode()
