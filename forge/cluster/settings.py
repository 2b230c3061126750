"""What joining a cluster takes: Pulsing, the passphrase and an address. Each is checked before anything starts."""

import math
import os
import shlex
import socket
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit

from forge.protocol.errors import Code, ForgeError

PULSING = "pulsing==0.1.2"
PASSPHRASE, LEASE = "FORGE_CLUSTER_PASSPHRASE", "FORGE_CLUSTER_LEASE"
# Pulsing hashes it only once, so whoever can reach a node can guess at it offline.
SHORTEST_PASSPHRASE = 16
FEWEST_TRIPLES = 11
"""Different runs of three characters. A short word that is said again to reach the length has fewer."""


def require_pulsing() -> None:
    if find_spec("pulsing") is None:
        python = shlex.quote(sys.executable)
        pip = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        # Its metadata asks for a pydantic that Forge cannot use, and its code imports none.
        hint = f"Run: {pip} --no-deps {PULSING}"
        raise ForgeError(Code.WORKER_LOST, "A cluster needs Pulsing, which is not installed.", hint=hint)


def passphrase(given: str | None = None) -> str:
    found = (given or os.environ.get(PASSPHRASE, "")).strip()
    if not found:
        state = "is not set"
    elif len(found) < SHORTEST_PASSPHRASE or not found.isprintable():
        state = f"is not a line of {SHORTEST_PASSPHRASE} or more characters"
    elif len({found[start : start + 3] for start in range(len(found) - 2)}) < FEWEST_TRIPLES:
        state = "repeats itself, and so is easy to guess"
    else:
        return found
    hint = "Make one with `openssl rand -hex 24`, and give each machine the same one."
    raise ForgeError(Code.VALIDATION, f"{PASSPHRASE} {state}.", hint=hint)


def lease() -> float:
    """Seconds of silence after which either end gives a conversation up."""
    try:
        seconds = float(os.environ.get(LEASE) or 10)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= 100:
        raise ForgeError(Code.VALIDATION, f"{LEASE} is not a number of seconds from 1 to 100.", hint="Correct it.")
    return seconds


def address(text: str) -> str:
    """As Pulsing takes it: in numbers."""
    try:
        parts = urlsplit(f"//{text.strip()}")
        if not parts.hostname or parts.port is None or parts.path or parts.username:
            raise ValueError
        # IPv4 first, so that `localhost` means the same to a node and to its callers.
        host = min(socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM))[4][0]
    except ValueError:
        hint = "Write it as HOST:PORT, such as 10.0.0.5:7400."
        raise ForgeError(Code.VALIDATION, f"'{text}' is not an address.", hint=hint) from None
    except OSError as error:
        message = f"The host of {text} was not found: {error.strerror}."
        raise ForgeError(Code.VALIDATION, message, hint="Check its spelling.") from None
    return _joined(str(host), parts.port)


def facing(seed: str) -> str:
    """A free port on the one interface that leads to `seed`."""
    host = seed.rpartition(":")[0].strip("[]")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 1))  # only looks the route up
        except OSError as error:
            raise unreachable(seed, f": {error.strerror}") from None
        return _joined(probe.getsockname()[0], 0)


def unreachable(seed: str, why: str = "") -> ForgeError:
    hint = f"Check that `forge worker` runs there, that no firewall is between, and that {PASSPHRASE} is the same."
    return ForgeError(Code.WORKER_LOST, f"No node at {seed} let this one in{why}.", hint=hint, retryable=True)


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
