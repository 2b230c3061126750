"""How one version of a target turns a case into an output."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from forge.protocol.json_values import STANDARD, parse_json
from forge.providers import Reply
from forge.workers.worker import Answer
lazy from forge.providers.grant import Grant

MAX_OUTPUT = 2**20


class Output(NamedTuple):
    text: str = ""
    error: str | None = None
    """A failure that the version caused. It scores 0."""
    seconds: float = 0.0
    replies: Sequence[Reply] = ()
    route: str | None = None
    """The provider that a `routing` target picked."""
    workspace: Path | None = None
    """What an agent left. It lasts until `release` is called."""
    release: Callable[[], None] = lambda: None
    node: str | None = None
    """Where it ran, in a cluster."""

    @property
    def calls(self) -> list[dict[str, Any]]:
        """From the model's own replies, so that no program can report calls that were never asked for."""
        return [{"name": name, "arguments": _parsed(text)} for reply in self.replies for name, text in reply.calls]

    @property
    def cost(self) -> float | None:
        known = [reply.cost for reply in self.replies if reply.cost is not None]
        return sum(known) if len(known) == len(self.replies) else None


class Runner(Protocol):
    lanes: int
    """How many cases are worth running at once."""

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        """The part that costs nothing, done for many cases at a time."""

    async def run(self, prepared: Any, repeat: int) -> Output: ...


def metered(answer: Answer, grant: Grant, start: float) -> Output:
    """Ends the grant's case, which began at `start`."""
    # A cached reply arrives at once, so the time that the model once took stands in for the wait.
    own = max(0.0, time.monotonic() - start - grant.waiting)
    replies = grant.end()
    output = Output(seconds=own + sum(reply.seconds for reply in replies), replies=replies)
    if answer.value is None:
        return output._replace(error=answer.error or "the function returned None")
    text = answer.value if isinstance(answer.value, str) else json.dumps(answer.value, ensure_ascii=False)
    return output._replace(text=text)


def _parsed(arguments: str) -> Any:
    try:
        return parse_json(arguments, STANDARD)
    except ValueError:
        return arguments
