"""One live provider: its key, its connections, and the retries of a request."""

import asyncio
import os
import random
import time
from datetime import timedelta
from urllib.parse import urlsplit

lazy from pyreqwest.client import Client, ClientBuilder
lazy from pyreqwest.exceptions import PyreqwestError

from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import faults
from forge.providers.dialects import Completion, Request
from forge.providers.faults import Fault
from forge.providers.meter import Meter
from forge.providers.reply import Reply, failure
from forge.providers.tariff import Tariff
from forge.providers.throttle import Throttle

MAX_REPLY_BYTES = 32 << 20
FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30
_MOST_ATTEMPTS = 50
_CONNECT_TIMEOUT = timedelta(seconds=10)


class Endpoint:
    def __init__(self, name: str, config: ProviderConfig, meter: Meter) -> None:
        self.config = config
        self.url = config.url or ""
        self._name = name
        self._meter = meter
        self._key = _read_key(name, config.key_variable)
        self._tariff = Tariff(config)
        self._throttle = Throttle(config.concurrency)
        self._client: Client | None = None
        self._down: ForgeError | None = None
        if meter.budget.dollars is not None and not self._tariff.known:
            raise failure(
                f"A budget in dollars needs the price of '{config.model}', and provider '{name}' has none.",
                "Add prices = { input = 0.15, output = 0.6 } to it, in dollars per million tokens, or limit calls.",
                budget="dollars",
            )

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def ask(self, request: Request, data: bytes) -> tuple[Reply, Completion, bytes]:
        worst_case = self._worst_case(request, data)
        attempts = strikes = 0
        while True:
            successes = self._throttle.successes
            attempts += 1
            try:
                return await self._attempt(request, data, worst_case)
            except Fault as fault:
                # Losing a place to other requests is no sign that the server is down.
                crowded_out = fault.status == 429 and self._throttle.successes > successes
                allowed = min(self.config.retries, fault.retries)
                if strikes >= allowed or attempts >= _MOST_ATTEMPTS:
                    error = self._failure(fault, attempts)
                    if not fault.request_only:
                        self._down = error
                    raise error from None
                self._meter.retried(fault.reason)
                await asyncio.sleep(_backoff(fault, strikes))
                strikes += not crowded_out

    async def _attempt(self, request: Request, data: bytes, worst_case: float) -> tuple[Reply, Completion, bytes]:
        async with self._throttle:
            # The evaluation has no verdict already, so queued requests would only add to the wait and the bill.
            if self._down is not None:
                raise self._down
            await self._meter.reserve(worst_case)
            reply, billed = None, True
            try:
                started = time.perf_counter()
                answer = await self._post(request, data)
                seconds = time.perf_counter() - started
                try:
                    completion = request.dialect.read(answer)
                except ValueError:
                    raise faults.from_body(answer) from None
                cost = self._tariff.cost(completion.tokens, completion.body) if completion.tokens else None
                reply = completion.reply(cost=cost, seconds=seconds, cached=False)
                self._throttle.succeeded()
                return reply, completion, answer
            except Fault as fault:
                billed = fault.billed
                if fault.overloaded:
                    self._throttle.overloaded(fault.pause or 0)
                raise
            finally:
                self._meter.settle(worst_case, reply, billed=billed)

    async def _post(self, request: Request, data: bytes) -> bytes:

        try:
            self._client = self._client or self._connect()
            post = self._client.post(self.url + request.dialect.path).body_bytes(data)
            if request.betas:
                post = post.header("anthropic-beta", request.betas)
            async with post.build_streamed() as response:
                answer = bytes(await response.body_reader.read(MAX_REPLY_BYTES + 1) or b"")
                if len(answer) > MAX_REPLY_BYTES:
                    what = f"sent a reply of over {MAX_REPLY_BYTES >> 20} MiB"
                    raise Fault("too_large", what, "Check base_url, or set max_tokens in params.", billed=True)
                if response.status != 200:
                    raise faults.from_status(self.config, response.status, response.headers, answer)
                return answer
        except PyreqwestError as error:
            raise faults.from_transport(self.config, error) from None

    def _connect(self) -> Client:

        headers = {"content-type": "application/json"}
        if self.config.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        if self._key:
            anthropic = self.config.api == "anthropic"
            headers |= {"x-api-key": self._key} if anthropic else {"authorization": f"Bearer {self._key}"}
        builder = ClientBuilder().user_agent("pulsing-forge").default_headers(headers).follow_redirects(False)
        builder = builder.timeout(timedelta(seconds=self.config.timeout)).connect_timeout(_CONNECT_TIMEOUT)
        # A proxy's loopback is not this machine's.
        if (url := urlsplit(self.url)).hostname in ("localhost", "127.0.0.1", "::1"):
            # Direct plain HTTP without redirects never meets a certificate, so the machine need not have any roots.
            builder = builder.no_proxy().danger_accept_invalid_certs(url.scheme == "http")
        return builder.build()

    def _worst_case(self, request: Request, data: bytes) -> float:
        if self._meter.budget.dollars is None:
            return 0.0
        if (dollars := self._tariff.worst_case(request, len(data))) is None:
            raise failure(
                f"A budget in dollars needs a limit on the length of replies, and provider '{self._name}' has none.",
                "Add max_tokens to its params.",
                budget="dollars",
            )
        return dollars

    def _failure(self, fault: Fault, attempts: int) -> ForgeError:
        said = fault.said.replace(self._key, "[key]") if self._key else fault.said
        said = " ".join("".join(letter if letter.isprintable() else " " for letter in said[:2000]).split())[:300]
        tries = f" ({attempts} attempts)" if attempts > 1 else ""
        return failure(
            f"Provider '{self._name}' at {self.url} {fault.what}{tries}{f': {said}' if said else '.'}",
            fault.hint,
            retryable=fault.retries > 0,
            provider=self._name,
            status=fault.status,
            attempts=attempts,
        )


def _backoff(fault: Fault, strikes: int) -> float:
    # Most rate limits are per minute, so unless the server names a wait, six retries of a 429 have to span one.
    first = FIRST_BACKOFF * (0.1 if fault.pause is not None else 4 if fault.status == 429 else 1)
    return max(fault.pause or 0, min(first * 2.0**strikes, _LONGEST_BACKOFF) * random.uniform(1, 1.25))


def _read_key(provider: str, variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        state = "holds characters that no key has" if key else "is not set"
        raise failure(f"Provider '{provider}' needs a key, and {variable} {state}.", f"Run: export {variable}=<key>")
    return key
