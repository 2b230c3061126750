"""A test's vars, with lists expanded, files read and references to other vars filled in."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from forge.protocol.mistakes import mistake
from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.nunjucks import as_json, as_text
from forge_evolution.promptfoo.project import CODE, SCHEME, YAML, Project, is_reference
from forge_evolution.promptfoo.tests import MAX_TESTS, Test

MAX_CHARACTERS = 16_000_000

_MEDIA = re.compile(r"(?i)\.(pdf|png|jpe?g|gif|webp|bmp|svg|tiff?|avif|heic|mp[34]|wav|ogg|flac|m4a|webm|mov|avi)$")
_REFERENCE = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.ASCII)
_ROUNDS = 5


def combinations(project: Project, test: Test, where: str) -> Iterator[dict[str, Any]]:
    if test.options.get("disableVarExpansion"):
        return iter([test.vars])
    choices = [_choices(project, value, where) for value in test.vars.values()]
    if math.prod(map(len, choices)) > MAX_TESTS:
        raise mistake(where, f"its lists combine into more than {MAX_TESTS:,} tests.", "Shorten them.")
    return (dict(zip(test.vars, chosen, strict=True)) for chosen in itertools.product(*choices))


def _choices(project: Project, value: Any, where: str) -> list[Any]:
    if is_reference(value) and not CODE.search(value):
        return [f"{SCHEME}{path}" for path in project.find_all(value, where)]
    return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]


def resolve(project: Project, findings: Findings, written: dict[str, Any], where: str) -> dict[str, Any]:
    values = {name: _read(project, findings, value, where) for name, value in written.items()}
    for _, name in itertools.product(range(_ROUNDS), values):
        if isinstance(text := values[name], str) and (found := _REFERENCE.search(text)) and found[1] in values:
            other = "null" if values[found[1]] is None else as_text(values[found[1]])
            values[name] = text[: found.start()] + other + text[found.end() :]
            if len(values[name]) > MAX_CHARACTERS:
                raise mistake(where, f"'{name}' grows past {MAX_CHARACTERS:,} characters.", "Shorten what it names.")
    return values


def _read(project: Project, findings: Findings, value: Any, where: str) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("package:") or (is_reference(value) and (CODE.search(value) or _MEDIA.search(value))):
        raise Untranslatable("var-source", "Forge reads no var from code, a PDF or media.")
    if not is_reference(value):
        return value.removesuffix("\n")
    findings.note("Files that vars name were copied into the cases.")
    path = project.find(value, where)
    return as_json(project.data(path)) if path.suffix in YAML else project.text(path).strip()
