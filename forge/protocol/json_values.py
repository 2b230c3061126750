"""The JSON values that are safe to store, send and compare."""

import json
import math
from typing import Any

from forge.protocol.mistakes import mistake, pasted, place, quoted

MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_SPACE = " \t\r\n"


def check_value(value: object, depth: int = 0) -> None:
    """Raises ValueError for what would break a later step."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise ValueError("a \\u escape is half of a character") from None
    elif isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_value(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is NaN or infinite")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} appears twice")
        mapping[key] = value
    return mapping


def _integer(digits: str) -> int:
    try:
        return int(digits)
    except ValueError:
        raise ValueError("a number has too many digits") from None


class _NotInJson(Exception):
    """NaN or Infinity, which Python's decoder would accept."""


def _refuse(constant: str) -> None:
    raise _NotInJson(constant)


STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=_integer)
"""For what people and judges write, where a repeated key is ambiguous."""
STANDARD = json.JSONDecoder(parse_constant=_refuse, parse_int=_integer)
"""For outputs, which are JSON if the application that reads them would think so."""


def decode_json(text: str, start: int, decoder: json.JSONDecoder = STRICT) -> tuple[Any, int]:
    """The value at `start` and where it ends. JSONDecodeError is bad syntax; any other ValueError, a bad value."""
    try:
        value, end = decoder.raw_decode(text, start)
    except _NotInJson as error:
        raise json.JSONDecodeError(f"{error} is not a JSON value, before", text, len(text)) from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    check_value(value)
    return value, end


def parse_json(text: str, decoder: json.JSONDecoder = STRICT) -> Any:
    text = text.rstrip(_SPACE)
    value, end = decode_json(text, len(text) - len(text.lstrip(_SPACE)), decoder)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def read_json(text: str, file: str, line: int = 1) -> Any:
    """The JSON that a person wrote in a file, from this line on."""
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        cure = pasted("\n" * (line - 1) + text, line := line + error.lineno - 1)
        what = f"this is not valid JSON: {error.msg.removesuffix(' at')}."
        raise mistake(
            place(file, line), what, cure or "JSON has double quotes, and no comments or spare commas."
        ) from None
    except ValueError as error:
        raise mistake(place(file, line), f"{error}.", "Correct it.") from None
