"""Cases from a YAML list, read one at a time."""

from collections.abc import Iterator

import yaml

from forge.protocol.yaml_values import Document, Spelled
from forge_evolution.cases.json_records import SHAPE, record_row
from forge_evolution.cases.table import Row


def yaml_rows(text: str, file: str) -> Iterator[Row]:
    document = Document(text, file)
    if (event := document.open()) is None:
        return
    if wrapped := isinstance(event, yaml.MappingStartEvent):
        event = document.next() if isinstance(document.next(), yaml.ScalarEvent) else None
    if not isinstance(event, yaml.SequenceStartEvent):
        raise document.mistake("the file is not a list of cases.", SHAPE)
    for event in document.children():
        line = document.line
        row = record_row(document.node(event).value, file, line)
        # A whole cell such as the version 1.10 reaches the prompt as it was typed.
        yield row._replace(cells=[str(cell) if isinstance(cell, Spelled) else cell for cell in row.cells])
    if wrapped and not isinstance(document.next(), yaml.MappingEndEvent):
        raise document.mistake("there is more in the file than its list of cases.", SHAPE)
    document.close()
