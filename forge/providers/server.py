"""A model server: its key, its connections, and one attempt at a request."""

import os
import time
from datetime import timedelta
from urllib.parse import urlsplit

lazy from pyreqwest.client import Client, ClientBuilder
lazy from pyreqwest.exceptions import PyreqwestError

from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import faults
from forge.providers.backend import Listener
from forge.providers.dialects import CHAT, MESSAGES, RESPONSES, Dialect, Request
from forge.providers.faults import Fault
from forge.providers.reply import failure

MAX_REPLY_BYTES = 32 << 20
CONNECT_SECONDS = 10


class Server:
    def __init__(self, name: str, config: ProviderConfig) -> None:
        self.address = config.url or ""
        self.dialects: tuple[Dialect, ...] = (MESSAGES,) if config.api == "anthropic" else (CHAT, RESPONSES)
        self._name = name
        self._config = config
        self._key = _read_key(name, config.key_variable)
        self._headers = _headers(config.api, self._key)
        self._local = urlsplit(self.address).hostname in ("localhost", "127.0.0.1", "::1")
        """Never reached through a proxy, whose loopback is not this machine's."""
        self._client: Client | None = None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        started = time.perf_counter()
        try:
            self._client = self._client or self._connect()
            post = self._client.post(self.address + request.dialect.path).body_bytes(data)
            if request.betas:
                post = post.header("anthropic-beta", request.betas)
            async with post.build_streamed() as response:
                answer = bytes(await response.body_reader.read(MAX_REPLY_BYTES + 1) or b"")
                if len(answer) > MAX_REPLY_BYTES:
                    raise faults.too_large(MAX_REPLY_BYTES)
                if response.status != 200:
                    raise faults.from_status(self._config, response.status, response.headers, answer)
        except PyreqwestError as error:
            raise faults.from_transport(self._config, error) from None
        return answer, time.perf_counter() - started

    def failure(self, fault: Fault, attempts: int) -> ForgeError:
        said = fault.said.replace(self._key, "[key]") if self._key else fault.said
        return fault.error(self._name, self.address, said, attempts)

    def _connect(self) -> Client:
        builder = ClientBuilder().default_headers(self._headers).follow_redirects(False)
        builder = builder.timeout(timedelta(seconds=self._config.timeout))
        builder = builder.connect_timeout(timedelta(seconds=CONNECT_SECONDS))
        if self._local:
            # Direct plain HTTP without redirects never meets a certificate, so the machine need not have any roots.
            builder = builder.no_proxy().danger_accept_invalid_certs(urlsplit(self.address).scheme == "http")
        return builder.build()


def _headers(api: str, key: str | None) -> dict[str, str]:
    headers = {"content-type": "application/json", "user-agent": "pulsing-forge"}
    if api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    if key:
        headers |= {"x-api-key": key} if api == "anthropic" else {"authorization": f"Bearer {key}"}
    return headers


def _read_key(provider: str, variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        state = "holds characters that no key has" if key else "is not set"
        raise failure(f"Provider '{provider}' needs a key, and {variable} {state}.", f"Run: export {variable}=<key>")
    return key
