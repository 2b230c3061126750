"""From a file's bytes to its cases, by the file's extension."""

from collections.abc import Iterable
from pathlib import PurePath

from forge.protocol.decoding import decode_data
from forge.protocol.mistakes import mistake
from forge_evolution.cases.delimited import delimited_rows
from forge_evolution.cases.json_records import json_rows
from forge_evolution.cases.table import CaseTable, Row, build_table
lazy from forge_evolution.cases.yaml_records import yaml_rows

MAX_BYTES = 256 * 2**20


def read_cases(data: bytes, file: str, *, with_ids: bool = True) -> CaseTable:
    """Without ids it is a log: a column of that name is like any other, and there may be no rows yet."""
    if len(data) > MAX_BYTES:
        raise mistake(file, f"the file is larger than {MAX_BYTES // 2**20} MB.", "Split the suite or sample it.")
    return build_table(_rows(data, file), file, with_ids)


def _rows(data: bytes, file: str) -> Iterable[Row]:
    match PurePath(file).suffix.lower():
        case ".csv":
            return delimited_rows(decode_data(data, file), file, ",")
        case ".tsv":
            return delimited_rows(decode_data(data, file), file, "\t")
        case ".json":
            return json_rows(decode_data(data, file), file, may_be_wrapped=True)
        case ".jsonl" | ".ndjson":
            return json_rows(decode_data(data, file), file, may_be_wrapped=False)
        case ".yaml" | ".yml":
            return yaml_rows(decode_data(data, file), file)
    raise mistake(
        file, "this is not a kind of file that holds cases.", "Save it as .csv, .tsv, .jsonl, .json or .yaml."
    )
