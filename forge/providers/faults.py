"""Why an attempt failed, whether another may help, and what a person can do about it."""

import json
import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
lazy from email.utils import mktime_tz, parsedate_tz

lazy from pyreqwest.exceptions import BuilderError, ConnectError, ConnectTimeoutError

from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig

LONGEST_PAUSE = 120
_OVERLOADED = (429, 503, 529)
_QUOTA_CODES = (b"insufficient_quota", b"billing_hard_limit_reached", b"billing_error", b"credit balance is too low")
_TOP_UP = "The account's quota or credit is spent. Add to it and run again."
_RUN_AGAIN = "Run again later."


@dataclass
class Fault(Exception):
    reason: str
    """The name that its retries are counted under."""
    what: str
    """Follows the provider's name in a sentence."""
    hint: str
    said: str = ""
    """The server's own words, which may quote the key."""
    status: int | None = None
    retries: float = 0
    """The most that are worth making, whatever the provider's settings allow."""
    pause: float | None = None
    overloaded: bool = False
    billed: bool = False
    """The server may have done the work."""
    request_only: bool = False
    """Other requests may still succeed."""
    code: Code = Code.PROVIDER_ERROR

    @property
    def turned_away(self) -> bool:
        """The server surely did none of the work."""
        return self.reason == "connect" or self.status in _OVERLOADED

    @property
    def passing(self) -> bool:
        """The same settings may work later."""
        return self.hint in (_RUN_AGAIN, _TOP_UP)

    def is_last(self, strikes: Counter[str], retries: int) -> bool:
        """`strikes` are the retries so far, by reason, and `retries` the most for all reasons together."""
        return strikes.total() >= retries or strikes[self.reason] >= self.retries

    def error(self, provider: str, place: str, said: str, attempts: int) -> ForgeError:
        """`said` is `self.said` without its secrets."""
        said = " ".join("".join(letter if letter.isprintable() else " " for letter in said[:2000]).split())[:300]
        tries = f" ({attempts} attempts)" if attempts > 1 else ""
        return ForgeError(
            self.code,
            f"Provider '{provider}' at {place} {self.what}{tries}{f': {said}' if said else '.'}",
            hint=self.hint,
            retryable=self.retries > 0,
            origin="provider",
            details={"provider": provider, "status": self.status, "attempts": attempts},
        )


def from_status(config: ProviderConfig, status: int, headers: Mapping[str, str], data: bytes) -> Fault:
    fault = Fault(str(status), f"answered HTTP {status}", _RUN_AGAIN, _server_words(data), status)
    if status == 402 or any(code in data for code in _QUOTA_CODES):
        fault.hint = _TOP_UP
    elif status in (401, 403):
        fault.hint = (
            f"Check that {config.key_variable} holds a valid key that may use '{config.model}'."
            if config.key_variable
            else "No key was sent. Put it in a variable, and name the variable in the provider's api_key_env."
        )
    elif status in (404, 405, 501):
        fault.hint = f"Check the model '{config.model}', the api, and base_url, which usually ends in /v1."
    elif status < 400:
        fault.hint = "Forge follows no redirect, since it could carry the key away. Set base_url to the final address."
    elif status in (408, 409, 429) or status >= 500:
        fault.overloaded = status in _OVERLOADED
        fault.billed = status in (504, 524)
        fault.pause = _retry_after(headers)
        if fault.pause is not None and fault.pause > LONGEST_PAUSE:
            fault.what += f" and asked for a wait of {fault.pause:.0f} s"
            fault.pause = None
        elif headers.get("x-should-retry") != "false":
            fault.retries = math.inf
    else:
        fault.hint = "The server refused this request. Check the provider's params and the prompt's length."
        fault.request_only = True
    return fault


def from_body(data: bytes) -> Fault:
    hint = "If this lasts, check that the provider's api and base_url name a chat server."
    return Fault("bad_reply", "answered HTTP 200 without a reply", hint, _server_words(data), 200, 2, billed=True)


def from_transport(config: ProviderConfig, error: Exception) -> Fault:
    causes = getattr(error, "details", {}).get("causes")
    said = causes[-1]["message"] if causes else str(error)
    if isinstance(error, BuilderError) or "certificate" in said:
        return _misconfigured(said)
    if isinstance(error, ConnectError | ConnectTimeoutError):
        return unreachable(said, retries=1 if isinstance(error, TimeoutError) else 3)
    return timed_out(config) if isinstance(error, TimeoutError) else broken_off(said)


def unreachable(said: str, retries: int) -> Fault:
    if "certificate" in said:
        return _misconfigured(said)
    hint = "Check that the server is running, and base_url and any proxy variables."
    return Fault("connect", "could not be reached", hint, said, retries=retries)


def timed_out(config: ProviderConfig) -> Fault:
    what, hint = f"did not answer within {config.timeout:g} s", "Raise the provider's timeout or lower its concurrency."
    return Fault("timeout", what, hint, retries=2, overloaded=True, billed=True)


def from_event(data: bytes, *, first: bool) -> Fault:
    """An error inside a stream. As the very first event, Anthropic's `overloaded_error` is its HTTP 529."""
    said = _server_words(data)
    if first and b'"overloaded_error"' in data:
        return Fault("529", "is overloaded", _RUN_AGAIN, said, 529, math.inf, overloaded=True)
    return Fault("stream_error", "failed while answering", _RUN_AGAIN, said, retries=math.inf, billed=True)


def too_large(limit: int) -> Fault:
    hint = "Check base_url, or set max_tokens in params."
    return Fault("too_large", f"sent a reply of over {limit >> 20} MiB", hint, billed=True)


def broken_off(said: str = "") -> Fault:
    return Fault("disconnect", "broke off its answer", _RUN_AGAIN, said, retries=math.inf, billed=True)


def _misconfigured(said: str) -> Fault:
    hint = "Check base_url. For a private certificate authority, set SSL_CERT_FILE to its certificate."
    return Fault("connect", "could not be reached", hint, said)


def _server_words(data: bytes) -> str:
    try:
        error = json.loads(data)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except ValueError, LookupError, TypeError, RecursionError:
        return data.decode(errors="replace")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            return max(0.0, mktime_tz(date) - time.time() if date else float(value) * unit)
        except ValueError, OverflowError:
            continue
    return None
