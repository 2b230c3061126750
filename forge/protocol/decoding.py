"""From the bytes of a file that a person saved to its text."""

from forge.protocol.mistakes import mistake, place


def decode_text(data: bytes, file: str) -> str:
    """With every line ending as a newline: a checkout on Windows must send the same requests as any other."""
    return decode_exactly(data, file).replace("\r\n", "\n").replace("\r", "\n")


def decode_exactly(data: bytes, file: str) -> str:
    cure = "Save the file as UTF-8" + (" (in Excel: 'CSV UTF-8')." if file.lower().endswith((".csv", ".tsv")) else ".")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise mistake(place(file, line), "the text is not UTF-8.", cure) from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise mistake(place(file, line), "there is a NUL byte, as in UTF-16 or a binary file.", cure)
    return text


def decode_data(data: bytes, file: str) -> str:
    """For a format with a syntax, which a chat's answer may have been copied into whole."""
    if (text := decode_text(data, file)).startswith("```"):
        raise mistake(place(file, 1), "the text is inside a Markdown fence.", "Delete the ``` lines.")
    return text
