"""A model's string that goes on to the operating system, as a path or a program's argument."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise ValueError("it holds half of a surrogate pair.")
    return text


Text = Annotated[str, AfterValidator(_passable)]
