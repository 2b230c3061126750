"""How applications leave results for `forge observe`: files of JSON Lines, each written once."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime

from forge.protocol.canonical import canonical
from forge.protocol.events import require_format, timestamp

FORMAT = 1


def batch_folder(target: str, version: str) -> str:
    return f"{target}/{version}"


def batch_name(now: datetime) -> str:
    return f"{name_at(timestamp(now))}-{secrets.token_hex(6)}.jsonl"


def name_at(moment: str) -> str:
    """Sorts just before the name of any batch that was written from that timestamp on."""
    return re.sub(r"\D", "", moment)


def encode_batch(results: Iterable[Mapping[str, float]]) -> bytes:
    return b"".join(canonical(line) + b"\n" for line in ({"format": FORMAT}, *results))


def decode_batch(data: bytes, place: str) -> list[dict[str, object]]:
    """Raises ValueError if it is not a batch."""
    header, *results = lines = list(map(json.loads, data.splitlines()))
    if not all(isinstance(line, dict) for line in lines) or "format" not in header:
        raise ValueError(f"{place} is not a batch of results")
    require_format(place, header["format"], FORMAT)
    return results
