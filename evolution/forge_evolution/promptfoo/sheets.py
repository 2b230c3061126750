"""Tests in CSV. Unlike a suite's own cases, these follow promptfoo's one dialect, so nothing is guessed."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from forge.protocol.mistakes import mistake, place, quoted
from forge_evolution.cases.delimited import MAX_CELL

# A cell that starts with any other word is text that the output must equal.
_TYPES = """
agent-rubric answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json
contains-sql contains-xml context-faithfulness context-recall context-relevance conversation-relevance cost equals
factuality finish-reason g-eval gleu guardrails icontains icontains-all icontains-any is-html is-json is-refusal is-sql
is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency levenshtein
llm-rubric meteor model-graded-closedqa model-graded-factuality moderation perplexity perplexity-score pi python regex
rouge-l rouge-n rouge-s ruby search-rubric similar skill-used starts-with tool-call-f1 trace-error-spans
trace-span-count trace-span-duration trajectory:[a-z-]+ webhook word-count
"""
_ASSERTION = re.compile(rf"((?:not-)?(?:{'|'.join(_TYPES.split())}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_OTHER_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_THRESHOLD = re.compile(r"__config:__expected([1-9]\d*)?:threshold")
_DEFAULT_THRESHOLD = 0.75


def read_sheet(text: str, file: str, delimiter: str) -> Iterator[tuple[str, dict[str, Any]]]:
    rows = _rows(text, file, delimiter)
    where, header = next(rows, (file, []))
    header = [name.strip() for name in header]
    cure = f"Separate cells with {delimiter!r}, or set PROMPTFOO_CSV_DELIMITER, and start with the header."
    for name in header:
        if name and header.count(name) > 1:
            raise mistake(where, f"the column {quoted(name)} appears twice.", "Rename one, as in __expected2.")
        if re.search(r"[;\t|,]\W*__|^__.*[;\t|,]", name) or (len(header) == 1 and re.search(r"[;\t|]", name)):
            raise mistake(where, f"the heading {quoted(name)} looks like several.", cure)
        if re.match(r"(?i)_+expected", name) and not name.startswith("__expected"):
            raise mistake(where, f"the column {quoted(name)} would check nothing.", "Call it __expected.")
    for where, cells in rows:
        if any(re.fullmatch(r"__expected\d*", cell.strip()) for cell in cells):
            raise mistake(where, "this row looks like the header.", "Keep one header, on the first line.")
        if len(cells) != len(header):
            raise mistake(where, f"the row has {len(cells)} cells, and the header has {len(header)}.", cure)
        yield where, _test({name: cell for name, cell in zip(header, cells, strict=True) if name}, where)


def _rows(text: str, file: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise mistake(file, f"PROMPTFOO_CSV_DELIMITER is {quoted(delimiter)}.", "Make it one character, such as ';'.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            if cells:
                yield place(file, line), cells
            line = reader.line_num + 1
    except csv.Error:
        cure = f'Separate cells with {delimiter!r}, quote the whole cell, and write a quote inside it twice ("").'
        raise mistake(place(file, line), "a quote is not closed where its cell ends.", cure) from None


def _test(row: dict[str, str], where: str) -> dict[str, Any]:
    filled = {name: cell for name, cell in row.items() if name.startswith("__") and cell.strip()}
    assertions = [_assertion(cell.strip()) for name, cell in filled.items() if name.startswith("__expected")]
    test: dict[str, Any] = {"vars": {}, "assert": assertions, "options": {}}
    for name, cell in row.items():
        if name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        elif name in ("__description", "__providerOutput", "__threshold"):
            test |= {name[2:]: cell.strip()} if name in filled else {}
        elif setting := _THRESHOLD.fullmatch(name):
            for assertion in assertions[int(setting[1] or 1) - 1 :][:1] if name in filled else ():
                assertion["threshold"] = cell.strip()
        elif name == "__metric":
            for assertion in assertions:
                assertion["metric"] = cell
        elif name.startswith("__config:"):
            raise mistake(where, f"the column {quoted(name)} is unknown.", "Write __config:__expected:threshold.")
        elif name.startswith("__metadata"):
            test.setdefault("metadata", {})[name] = cell
        elif not name.startswith("__expected"):
            test["vars"][name] = cell
    return test


def _assertion(cell: str) -> dict[str, Any]:
    word, colon, rest = cell.partition(":")
    if colon and word in _OTHER_NAMES:
        return {"type": _OTHER_NAMES[word], "value": rest.strip()}
    if script := re.fullmatch(r"file://.*\.(py|[cm]?[jt]s)(:\w+)?", cell):
        return {"type": "python" if script[1] == "py" else "javascript", "value": cell}
    if not (found := _ASSERTION.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    kind, threshold, value = found.groups()
    if kind.removeprefix("not-") in ("cost", "latency", "levenshtein"):
        threshold = threshold or _DEFAULT_THRESHOLD
    if value and re.search("contains-(all|any)", kind):
        return {"type": kind, "value": split_items(value)}
    return {"type": kind, "value": value and value.strip(), "threshold": threshold}


def split_items(text: str) -> list[str]:
    """Commas separate the items, except inside double quotes."""
    items = re.finditer(r'"((?:\\["\\]|""|[^"])*+)"\s*(?=,|\Z)|[^,\s][^,]*', text)
    return [item[0].strip() if item[1] is None else re.sub(r'\\(["\\])|"(")', r"\1\2", item[1]) for item in items]
