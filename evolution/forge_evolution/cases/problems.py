"""How a mistake in a case file is reported."""

from forge.protocol.errors import Code, ForgeError


def place(file: str, line: int) -> str:
    return f"{file} line {line}"


def mistake(where: str, what: str, cure: str) -> ForgeError:
    return ForgeError(Code.VALIDATION, f"{where}: {what}", hint=cure)


def quoted(value: object) -> str:
    """Short and free of control characters, whatever the value holds."""
    shown = repr(value[:61] if isinstance(value, str) else value)
    return shown if len(shown) <= 62 else f"{shown[:61]}…"
