"""How a mistake in a file that a person wrote is reported."""

import re

from forge.protocol.errors import Code, ForgeError


def place(file: str, line: int) -> str:
    return f"{file} line {line}"


def mistake(where: str, what: str, cure: str) -> ForgeError:
    return ForgeError(Code.VALIDATION, f"{where}: {what}", hint=cure)


def pasted(text: str, line: int) -> str | None:
    """The cure, if the line has a character from a word processor or a web page where syntax belongs."""
    row = "".join(text.split("\n", max(line, 0))[line - 1 : line])
    if re.search(r"(^|[=:,(\[{])\s?[\u2018\u201c\u201e]", row.strip()):
        return f"Line {line} has curly quotes. Make them straight."
    if re.search(r"^ *\xa0|[=:,{%]\xa0|\xa0[=}%]", row):
        return f"Line {line} has a no-break space. Type a plain one."
    return None


def quoted(value: object) -> str:
    """Short and free of control characters, whatever the value holds."""
    shown = repr(value[:61] if isinstance(value, str) else value)
    return shown if len(shown) <= 62 else f"{shown[:61]}…"
