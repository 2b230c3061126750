"""The differences between two texts that a suite may choose to ignore."""

import re
from collections.abc import Collection
from typing import Literal

Step = Literal["trim", "case", "punctuation", "separators"]

_MARKS = "\"'`*.,;:!?\u2026\u2018\u2019\u201a\u201c\u201d\u201e«»¡¿\u3002\u3001\uff01\uff0c\uff1f\u300c\u300d"
_MARKS_AND_SPACE = _MARKS + " \t\n\r\f\v\u00a0\u202f\u3000"
# A hyphen that follows no letter or digit and precedes a number is that number's sign.
_SEPARATORS = re.compile(r"(?<=[^\s_-])(?:[\s_]|(?<=[^\W_])-|-(?!\.?\d))++(?!\Z)")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def normalize(text: str, steps: Collection[Step]) -> str:
    """The steps apply in one order, however they are listed."""
    if "trim" in steps:
        text = text.strip()
    if "punctuation" in steps:
        text = _strip_marks(text, _MARKS_AND_SPACE if "trim" in steps else _MARKS)
    if "separators" in steps:
        text = _SEPARATORS.sub(" ", text)
    return text.lower() if "case" in steps else text


def code_units(text: str) -> str:
    """The text as JavaScript holds it, where a character past U+FFFF, such as an emoji, is two."""
    return _ASTRAL.sub(lambda found: _surrogates(ord(found[0]) - 0x10000), text)


def _surrogates(offset: int) -> str:
    return chr(0xD800 + (offset >> 10)) + chr(0xDC00 + (offset & 0x3FF))


def _strip_marks(text: str, marks: str) -> str:
    text = text.rstrip(marks)
    rest = text.lstrip(marks)
    stripped = text[: len(text) - len(rest)]
    if rest[:1].isdigit() and stripped.endswith(".") and not stripped.endswith(".."):
        return f".{rest}"
    return rest
