"""Finds the JSON in a model's output, with a bound on the work."""

import json
import re
from collections.abc import Iterator
from typing import Any

from forge.protocol.json_values import decode_json
from forge_evolution.scorers.scorer import Unscorable

MAX_REREAD = 20_000_000
"""Characters that false starts may cost. The decoder counts lines from the top to report each one."""
MAX_OBJECTS = 10_000

_OBJECT_START = re.compile(r'\{\s*+["}]')
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def unfenced(text: str) -> str:
    fenced = _FENCE.fullmatch(text.strip())
    return fenced[1] if fenced else text


def objects_in(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[dict[str, Any], str]]:
    """Each outermost JSON object, with its spelling."""
    offset = reread = tried = 0
    while start := _OBJECT_START.search(text, offset):
        if (tried := tried + 1) > MAX_OBJECTS:
            raise Unscorable(f"the output holds more than {MAX_OBJECTS:,} JSON objects")
        try:
            value, offset = decode_json(text, start.start(), decoder)
        except json.JSONDecodeError as error:
            offset = start.start() + 1
            # An unclosed string is reported where it opens, after a scan to the end.
            reread += len(text) if error.msg.startswith("Unterminated") else error.pos
            if reread > MAX_REREAD:
                raise Unscorable("the output holds too much broken JSON to search") from None
        except ValueError as error:
            raise Unscorable(str(error)) from None
        else:
            yield value, text[start.start() : offset]
