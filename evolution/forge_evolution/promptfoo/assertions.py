"""promptfoo's assertions as the checks of a case."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from forge.protocol.errors import ForgeError
from forge_evolution.cases import CaseTable
from forge_evolution.promptfoo import patterns, providers, schemas
from forge_evolution.promptfoo.functions import Functions
from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.nunjucks import as_json, as_text
from forge_evolution.promptfoo.project import CODE, DATA, Project, is_reference, parse_data
from forge_evolution.promptfoo.sheets import split_items
from forge_evolution.promptfoo.templates import Templates
from forge_evolution.promptfoo.tests import Assertion, Test
from forge_evolution.scorers.assertions import parse_assertions

RUNNER = "promptfoo_assertions.py"

Table = dict[str, Any]

_TEXT = {"equals": "equals", "starts-with": "starts_with", "contains": "contains", "icontains": "contains"}
_LISTS = {f"{case}contains-{many}": f"contains_{many}" for case in ("", "i") for many in ("any", "all")}
_OTHERS = {"regex", "levenshtein", "word-count", "is-json", "contains-json", "latency", "cost", "llm-rubric", "python"}
_NO_CASES = CaseTable("", (), [])


class Subject(NamedTuple):
    """The case that is being translated."""

    test: Test
    values: dict[str, Any]
    columns: dict[str, Any]
    where: str


class Checks:
    def __init__(
        self, project: Project, findings: Findings, templates: Templates, name: str, model: Table, grader: str | None
    ) -> None:
        self._project, self._findings, self._templates = project, findings, templates
        self._name, self._model, self._grader = name, model, grader
        self._structured = "json_schema" in as_json(model["params"].get("response_format"))
        self._usable: set[str] = set()
        self.functions = Functions(project, findings)
        self.judges: dict[str, Mapping[str, Any]] = {}
        self.names: set[str] = set()
        """The vars that expected values are made of."""

    def translate(self, subject: Subject) -> list[Table] | Table | None:
        """The case's `assert`, or None if nothing in it can fail."""
        threshold = subject.test.threshold
        checks = self._group(subject.test.assertions, subject, averaged=threshold is not None)
        written = checks if threshold is None else {"threshold": threshold, "checks": checks}
        return written if parse_assertions(written, _NO_CASES, subject.where).can_fail else None

    def _group(self, assertions: list[Assertion], subject: Subject, *, averaged: bool) -> list[Table]:
        checks = []
        for assertion in assertions:
            if assertion.metric:
                self._findings.note("Names under 'metric' are not kept: each case passes or fails as a whole.")
            # A weight of 0 excuses a check, but not a set of them.
            if not assertion.weight and (averaged or assertion.type != "assert-set"):
                self._findings.note("Assertions of weight 0 never fail, and were left out.")
            elif check := self._member(assertion, subject, averaged):
                checks.append(check | ({"weight": assertion.weight} if averaged and assertion.weight != 1 else {}))
        return checks

    def _member(self, assertion: Assertion, subject: Subject, averaged: bool) -> Table | None:
        try:
            if assertion.type == "assert-set":
                limit = {} if assertion.threshold is None else {"threshold": assertion.threshold}
                members = self._group(assertion.members, subject, averaged=averaged or bool(limit))
                check = {**limit, "checks": members} if members else None
            else:
                check = self._check(assertion, subject, averaged)
                self._require_usable(check, assertion.type)
        except Untranslatable as error:
            self._findings.gap(error.kind, subject.where, f"{error.why} The assertion is left out.")
            return None
        self._findings.unknown(assertion.unknown - {"description"}, subject.where)
        self._findings.ignore(assertion.unknown & {"description"}, "assert")
        if assertion.config and not assertion.type.endswith("python"):
            self._findings.unknown(["config"], subject.where)
        return check

    def _require_usable(self, check: Table, kind: str) -> None:
        if (spelling := json.dumps(check)) not in self._usable:
            try:
                parse_assertions(check, _NO_CASES, "")
            except ForgeError as error:
                raise Untranslatable(kind, f"Forge refuses it: {error.message.partition(': ')[2]}") from None
            self._usable.add(spelling)

    def _check(self, assertion: Assertion, subject: Subject, averaged: bool) -> Table:
        kind = assertion.type.removeprefix("not-")
        negate = {"negate": True} if kind != assertion.type else {}
        if kind not in (*_TEXT, *_LISTS, *_OTHERS):
            raise Untranslatable(kind, f"Forge has no scorer like '{kind}'.")
        if kind == "python":
            return self._python(assertion, subject, negate | ({"averaged": True} if averaged else {}))
        value = self._value(assertion.value, subject)
        if kind == "llm-rubric":
            return self._judge(assertion, value, subject) | negate
        check = _comparison(kind, value, assertion.threshold) | negate
        if kind == "contains-json" and negate:
            what = "promptfoo also finds broken JSON, such as {a: 1}. Forge passes an output that holds only that."
            self._findings.gap(assertion.type, subject.where, what)
        if self._structured and "normalize" in check and not _ignores_spacing(check):
            what = "promptfoo takes the spaces out of a json_schema reply before it compares text. Forge does not."
            self._findings.gap("json-spacing", subject.where, what)
        return check

    def _value(self, value: Any, subject: Subject, *, nested: bool = False) -> Any:
        if isinstance(value, list) and not nested:
            return [self._value(item, subject, nested=True) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("package:") or (is_reference(value) and CODE.search(value)):
            raise Untranslatable("value-source", "Forge takes no expected value from code.")
        if is_reference(value):
            path = self._project.find(value, subject.where)
            self._findings.note("Files that assertions name as their value were copied into the cases.")
            return self._project.data(path) if path.suffix in DATA else self._project.text(path).strip()
        self.names |= self._templates.names(value)
        return self._templates.render(value, subject.values)

    def _python(self, assertion: Assertion, subject: Subject, flags: Table) -> Table:
        value = assertion.value
        if not (is_reference(value) and re.search(r"\.py(:|$)", value)):
            value = self._value(value, subject)
        if not isinstance(value, str):
            raise Untranslatable("python", "The value is not code.")
        values, columns = subject.values, subject.columns
        settings = {
            "threshold": assertion.threshold,
            "config": assertion.config,
            "parse_output": self._structured or None,
            # Columns are spelt for the prompt, and the code must see the vars as they were.
            "vars": {k: v for k, v in values.items() if k not in columns or repr(columns[k]) != repr(v)} or None,
            "not_vars": sorted({"id", *columns} - values.keys()),
        }
        arguments = self.functions.arguments(value, subject.where) | flags
        arguments |= {key: item for key, item in settings.items() if item is not None}
        return {"type": "python", "function": f"{RUNNER}:check", "arguments": arguments}

    def _judge(self, assertion: Assertion, rubric: Any, subject: Subject) -> Table:
        if not rubric:
            raise Untranslatable("llm-rubric", "It has no rubric.")
        table, where = self._model, subject.where
        if written := assertion.provider or self._grader or subject.test.options.get("provider"):
            written = written.get("text", written) if isinstance(written, dict) else written
            for provider in providers.read_provider(self._project, written, f"{self._project.file}, the grader"):
                table = providers.translate(self._project, self._findings, provider, {})
        else:
            what = "No grader is named, so the model under test grades itself. Name one with --grader."
            self._findings.gap("default-grader", where, what)
            kept = {key: value for key, value in table["params"].items() if key == "temperature"}
            table = table | {"params": kept}
        self._findings.note("Forge's judge has its own instructions, so it may grade a close call differently.")
        fresh = f"{self._name}-judge{f'-{len(self.judges) + 1}' if self.judges else ''}"
        name = next((name for name, known in self.judges.items() if known == table), fresh)
        self.judges[name] = table
        limit = {} if assertion.threshold is None else {"threshold": assertion.threshold}
        text = rubric if isinstance(rubric, str) else as_json(rubric)
        return {"type": "judge", "rubric": text, "provider": name, **limit}


def _comparison(kind: str, value: Any, threshold: float | None) -> Table:
    exact: Table = {"normalize": ["case"] if kind.startswith("icontains") else []}
    if kind in ("is-json", "contains-json"):
        check = {"type": "json", "find": "whole" if kind == "is-json" else "inside"}
        schema = parse_data(value, f"The schema of {kind}") if isinstance(value, str) else value
        return check | {"schema": schemas.translate(schema)} if schema else check
    if kind in ("latency", "cost"):
        if threshold is None:
            raise Untranslatable(kind, "It has no threshold.")
        return {"type": kind} | ({"max_usd": threshold} if kind == "cost" else {"max_seconds": threshold / 1000})
    if kind == "equals" and isinstance(value, dict | list):
        return {"type": "json", "value": value}
    if kind == "word-count":
        return {"type": "regex", "value": _word_count(value), **exact}
    if kind in _LISTS and isinstance(value, str | list):
        items = split_items(value) if isinstance(value, str) else [*map(as_text, value)]
        return {"type": _LISTS[kind], "value": items, **exact}
    if kind in _LISTS or not isinstance(value, str | int | float):
        raise Untranslatable(kind, "Its value is missing, or of the wrong type.")
    if kind == "regex":
        return {"type": "regex", "value": value and patterns.translate(as_text(value)), "utf16": True, **exact}
    if kind == "levenshtein":
        most = 5 if threshold is None else int(threshold)
        return {"type": "edit_distance", "value": as_text(value), "max_distance": most, "utf16": True, **exact}
    return {"type": _TEXT[kind], "value": as_text(value), **exact}


def _word_count(value: Any) -> str:
    bounds = [value.get("min", 0), value.get("max", "")] if isinstance(value, dict) else [value, value]
    if not re.fullmatch(r"\d+,\d*", count := ",".join(map(as_text, bounds))) or count == "0,":
        raise Untranslatable("word-count", "Its value is not a whole number, or a 'min' and 'max'.")
    space = patterns.SPACE
    return rf"^[{space}]*+(?:[^{space}]++[{space}]*+){{{count}}}\Z"


def _ignores_spacing(check: Table) -> bool:
    return check["type"].startswith("contains") and not re.search(r"[^\w ]", "".join(check["value"]), re.ASCII)
