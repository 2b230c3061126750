"""The envelope around every recorded fact."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record

MAJOR = 1


class Version(Record):
    major: int = MAJOR
    minor: int = 0


CURRENT = Version.model_construct()


class Event(Record):
    protocol: Literal["forge.event"] = "forge.event"
    version: Version = Field(default_factory=lambda: CURRENT)
    event_id: str
    seq: int
    occurred_at: str
    kind: str
    session_id: str | None = None
    turn_id: str | None = None
    candidate_id: str | None = None
    command_id: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    payload: dict[str, Any] = Field(default_factory=dict)
    redaction: dict[str, str] = Field(default_factory=lambda: {"class": "public"})


def parse_event(fields: dict[str, Any]) -> Event:
    # Checked first, because a later major version may not fit the model at all.
    require_format("An event", fields.get("version", {}).get("major"), MAJOR)
    return Event.model_validate(fields)


def require_format(what: str, found: object, supported: int) -> None:
    if found != supported:
        raise ForgeError(
            Code.UNSUPPORTED_VERSION,
            f"{what} has format version {found}, and this Forge reads version {supported}.",
            hint="Upgrade Forge.",
        )


def new_id() -> str:
    return secrets.token_hex(10)


def timestamp(moment: datetime) -> str:
    """RFC 3339 in UTC and of one width, so that timestamps compare as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
