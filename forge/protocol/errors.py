"""The one error that Forge raises. Commands render it once, at the edge."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any
lazy from difflib import get_close_matches

_IDS = ("session_id", "turn_id", "tool_call_id")


class Code(StrEnum):
    VALIDATION = "validation"
    CONFLICT = "conflict"
    UNSUPPORTED_VERSION = "unsupported_version"
    PERMISSION_DENIED = "permission_denied"
    SANDBOX_VIOLATION = "sandbox_violation"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    CANCELLED = "cancelled"
    WORKER_LOST = "worker_lost"
    PROVIDER_ERROR = "provider_error"
    STORAGE_ERROR = "storage_error"
    INTERNAL = "internal"


class ForgeError(Exception):
    """`message` says what is wrong and where; `hint` says what to do about it."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        hint: str | None = None,
        retryable: bool = False,
        origin: str = "forge",
        details: dict[str, Any] | None = None,
        session_id: str | None = None,
        turn_id: str | None = None,
        tool_call_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.retryable = retryable
        self.origin = origin
        self.details = details or {}
        self.session_id, self.turn_id, self.tool_call_id = session_id, turn_id, tool_call_id

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ForgeError:
        """A code from a newer Forge reads as `internal`."""
        code = Code(fields["code"]) if fields["code"] in Code else Code.INTERNAL
        known = {key: fields[key] for key in ("hint", "retryable", "origin", "details", *_IDS) if key in fields}
        return cls(code, fields["message"], **known)

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code.value,
            "message": self.message,
            "hint": self.hint,
            "retryable": self.retryable,
            "origin": self.origin,
            "details": self.details,
            **{key: value for key in _IDS if (value := getattr(self, key))},
        }


@contextmanager
def concerning(session_id: str, turn_id: str | None = None) -> Iterator[None]:
    """Gives a ForgeError that passes through whichever of the ids it lacks."""
    try:
        yield
    except ForgeError as error:
        error.session_id, error.turn_id = error.session_id or session_id, error.turn_id or turn_id
        raise


def as_error(raised: BaseException, if_internal: str | None = None) -> ForgeError:
    """`if_internal` is the hint for a fault in the code."""
    if isinstance(raised, ForgeError):
        return raised
    if isinstance(raised, OSError):
        return ForgeError(Code.STORAGE_ERROR, str(raised), hint="Check the path, its permissions and the disk.")
    return ForgeError(Code.INTERNAL, f"{type(raised).__name__}: {raised}", hint=if_internal)


def suggest(name: str, valid: Iterable[str]) -> str:
    """One sentence that points from a wrong name to the right one."""

    names = {option.casefold(): option for option in valid}
    if close := get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "There are none to choose from."
