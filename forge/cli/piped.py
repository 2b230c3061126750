"""Text from a file or a pipe."""

from json import detect_encoding

from forge.protocol.errors import Code, ForgeError


def name_of(file: str) -> str:
    return "stdin" if file == "-" else file


def read_text(file: str, most: int) -> str:
    """`-` is stdin, and `most` is in bytes."""
    place = name_of(file)
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as source:
            data = source.read(most + 1)
        if len(data) <= most:
            return data.decode(detect_encoding(data))  # PowerShell writes a byte order mark, or UTF-16
        message, hint = f"{place} holds more than {most // 2**20} MiB.", "Send less."
    except UnicodeDecodeError as error:
        message, hint = f"{place}: byte {error.start} is not {error.encoding}.", "Send text in UTF-8."
    except OSError as error:
        message, hint = f"{place}: {error.strerror}.", "Name a file, or - for stdin."
    raise ForgeError(Code.VALIDATION, message, hint=hint)
