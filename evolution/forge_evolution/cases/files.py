"""From a file's bytes to its cases, by the file's extension."""

from collections.abc import Iterable
from pathlib import PurePath

from forge_evolution.cases.delimited import delimited_rows
from forge_evolution.cases.json_records import json_rows
from forge_evolution.cases.problems import mistake, place
from forge_evolution.cases.table import CaseTable, Row, build_table
lazy from forge_evolution.cases.yaml_records import yaml_rows

MAX_BYTES = 256 * 2**20

_SAVE_AS_UTF8 = "Save the file as UTF-8 (in Excel: 'CSV UTF-8')."


def read_cases(data: bytes, file: str, *, with_ids: bool = True) -> CaseTable:
    """Without ids, a column of that name is like any other, and may repeat."""
    if len(data) > MAX_BYTES:
        raise mistake(file, f"the file is larger than {MAX_BYTES // 2**20} MB.", "Split the suite or sample it.")
    return build_table(_rows(data, file), file, with_ids)


def _rows(data: bytes, file: str) -> Iterable[Row]:
    match PurePath(file).suffix.lower():
        case ".csv":
            return delimited_rows(decode_text(data, file), file, ",")
        case ".tsv":
            return delimited_rows(decode_text(data, file), file, "\t")
        case ".json":
            return json_rows(decode_text(data, file), file, may_be_wrapped=True)
        case ".jsonl" | ".ndjson":
            return json_rows(decode_text(data, file), file, may_be_wrapped=False)
        case ".yaml" | ".yml":
            return yaml_rows(decode_text(data, file), file)
    raise mistake(
        file, "this is not a kind of file that holds cases.", "Save it as .csv, .tsv, .jsonl, .json or .yaml."
    )


def decode_text(data: bytes, file: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise mistake(place(file, line), "the text is not UTF-8.", _SAVE_AS_UTF8) from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise mistake(place(file, line), "there is a NUL byte, as in UTF-16 or a binary file.", _SAVE_AS_UTF8)
    if text.startswith("```"):
        raise mistake(place(file, 1), "the text is inside a Markdown fence.", "Delete the ``` lines.")
    # A suite checked out on Windows must send the same requests as anywhere else.
    return text.replace("\r\n", "\n").replace("\r", "\n")
