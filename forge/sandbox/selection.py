"""Choosing a backend that works on this machine."""

import sys

from forge.protocol.errors import Code, ForgeError, suggest
from forge.sandbox.backend import Sandbox
from forge.sandbox.bubblewrap import Bubblewrap
from forge.sandbox.restricted import Restricted
from forge.sandbox.seatbelt import Seatbelt


def _backends() -> dict[str, Sandbox]:
    return {backend.name: backend for backend in (Bubblewrap(), Restricted(), Seatbelt())}


def select(policy: str = "auto") -> Sandbox:
    """The backend named, or for `auto` the strongest one in which a command runs."""
    backends = _backends()
    if policy == "auto":
        names = ["seatbelt"] if sys.platform == "darwin" else ["bwrap", "restricted"]
    elif policy in backends:
        names = [policy]
    else:
        raise ForgeError(Code.VALIDATION, f"There is no sandbox '{policy}'.", hint=suggest(policy, ["auto", *backends]))
    reasons = {}
    for name in names:
        if (reason := backends[name].probe()) is None:
            return backends[name]
        reasons[name] = reason
    listed = "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
    raise ForgeError(
        Code.SANDBOX_VIOLATION,
        f"No sandbox is available, so nothing was run ({listed}).",
        hint=" ".join(backends[name].remedy for name in names),
        details=reasons,
    )


def survey() -> dict[str, str | None]:
    """For each backend, None if it works here, else why not."""
    return {name: backend.probe() for name, backend in _backends().items()}
