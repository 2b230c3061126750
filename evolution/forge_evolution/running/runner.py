"""How one version of a target turns a case into an output."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from forge.providers import Reply
from forge.workers.worker import Answer

MAX_OUTPUT = 2**20


class Output(NamedTuple):
    text: str = ""
    error: str | None = None
    """A failure that the version caused. It scores 0."""
    seconds: float = 0.0
    replies: Sequence[Reply] = ()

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
