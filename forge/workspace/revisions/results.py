"""What the operations on a workspace return. Paths are relative to the workspace and separated by `/`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Progress = Callable[[str, int], None]
"""Is told what is being done, and to how many bytes so far."""


def short(revision: str) -> str:
    return revision[:12]


@dataclass(frozen=True)
class Result:
    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Revision(Result):
    revision: str
    """The id of its git commit."""
    manifest: str
    """The BLAKE3 hash of its root manifest, equal in revisions with equal content."""
    created_at: str
    message: str
    files: int
    session_id: str | None = None

    def __str__(self) -> str:
        return self.revision


@dataclass(frozen=True)
class Degraded(Result):
    """A restore began and did not finish, so the files may be a mixture of two revisions."""

    revision: str
    previous: str
    reason: str

    @property
    def cure(self) -> str:
        return (
            f"Finish it with `forge restore {short(self.revision)}`, "
            f"or go back with `forge restore {short(self.previous)}`."
        )


@dataclass(frozen=True)
class Restored(Result):
    revision: str
    previous: str
    """Holds the files as they were before."""
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Paths that were rightly left alone, and why."""
    blocked: dict[str, str] = field(default_factory=dict)
    """Paths that could not be restored without destroying something unsaved, and why."""

    @property
    def complete(self) -> bool:
        return not self.blocked

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "complete": self.complete}


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Revision):
    created: bool
    """False if nothing had changed, so that the latest revision serves."""
    left_out: dict[str, str]
    """Paths that no rule ignores but that were not saved, and why."""
    finished: Restored | None = None
    """An interrupted restore that was finished first."""
    degraded: Degraded | None = None


@dataclass(frozen=True)
class History(Result):
    revisions: list[Revision]
    """Newest first."""
    current: str | None
    """The revision that the files last matched."""
    degraded: Degraded | None


@dataclass(frozen=True)
class Change(Result):
    path: str
    """A folder's ends with `/`."""
    status: Literal["added", "removed", "modified"]
    old_mode: str | None
    new_mode: str | None
    patch: str | None = None
    """Unified, if it was asked for and both sides are text."""


@dataclass(frozen=True)
class Collected(Result):
    dropped: list[str]
    kept: int
    bytes_before: int
    bytes_after: int
