"""A config's tests, gathered from wherever they are written, with `defaultTest` and scenarios applied."""

import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from forge.protocol.mistakes import mistake, quoted
from forge.workspace.settings import validate
from forge_evolution.promptfoo.gaps import Findings
from forge_evolution.promptfoo.project import CODE, DATA, YAML, Project, listed
from forge_evolution.promptfoo.sheets import read_sheet

MAX_TESTS = 100_000

Placed = tuple[str, dict[str, Any]]


class Written(BaseModel):
    """Unknown keys are kept, so that they can be listed."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("this is not a mapping of keys to values.")
        return {key: value for key, value in data.items() if value is not None}

    @property
    def unknown(self) -> set[str]:
        return set(self.model_extra or ())


class Assertion(Written):
    type: str
    value: Any = None
    threshold: float | None = Field(None, ge=0)
    weight: float = Field(1, ge=0)
    provider: Any = None
    config: dict[str, Any] | None = None
    metric: str | None = None
    members: list[Assertion] = Field([], alias="assert")


class Test(Written):
    description: str = ""
    vars: dict[str, Any] = {}
    assertions: list[Assertion] = Field([], alias="assert")
    threshold: float | None = Field(None, ge=0, le=1)
    options: dict[str, Any] = {}
    metadata: Any = None
    prompts: list[str] | None = None
    providers: list[str] | None = None


def read_tests(project: Project, findings: Findings) -> Iterator[tuple[str, Test]]:
    config, file = project.config, project.file
    where = f"{file}, defaultTest"
    default = _with_vars(project, project.load(config.get("defaultTest") or {}, where), where, project.folder)
    every = chain(_gather(project, findings, config.get("tests"), file), _scenarios(project, findings))
    if len(tests := [*islice(every, MAX_TESTS + 1)]) > MAX_TESTS:
        raise mistake(file, f"there are more than {MAX_TESTS:,} tests.", "Split the project.")
    if not tests and not config.get("tests") and not config.get("scenarios"):
        tests = [(where, {})]
    for where, test in tests:
        skipped = test.get("options", {}).get("disableDefaultAsserts") is True
        yield where, validate(Test, _merge(default | {"assert": []} if skipped else default, test), where)


def _merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = {key: {**under.get(key, {}), **over.get(key, {})} for key in ("vars", "options")}
    inherited = {key: value for key, value in under.items() if key != "description"}
    return {**inherited, **over, **merged, "assert": [*under.get("assert", ()), *over.get("assert", ())]}


def _scenarios(project: Project, findings: Findings) -> Iterator[Placed]:
    written = listed(project.config.get("scenarios"))
    scenarios = [one for entry in written for one in listed(project.load(entry, f"{project.file}, scenarios"))]
    for number, scenario in enumerate(scenarios, 1):
        where = f"{project.file}, scenario {number}"
        findings.unknown(validate(Written, scenario, where).unknown - {"description", "config", "tests"}, where)
        settings = [*_gather(project, findings, scenario.get("config"), f"{where}, config")]
        tests = [*_gather(project, findings, scenario.get("tests") or [{}], where)]
        if not settings or len(settings) * len(tests) > MAX_TESTS:
            raise mistake(where, f"it makes no tests, or over {MAX_TESTS:,}.", "Correct its 'config'.")
        for index, (_, setting) in enumerate(settings, 1):
            yield from ((f"{place} with config {index}", _merge(setting, test)) for place, test in tests)


def _gather(project: Project, findings: Findings, written: Any, where: str) -> Iterator[Placed]:
    for number, entry in enumerate(listed(written), 1):
        source = entry.get("path") if isinstance(entry, dict) else entry
        place = f"{where}, test {number}"
        if not isinstance(source, str):
            yield place, _with_vars(project, entry, place, project.folder)
        elif CODE.search(source) or re.search(r"^(?!file:)\w+://|\.xlsx?(#.*)?$", source):
            what = "Forge reads no tests from code, workbooks or the network, and leaves them out. Save them as CSV."
            findings.gap("test-source", place, what)
        else:
            for path in project.find_all(source, where):
                alone = not isinstance(written, list) and "*" not in source
                yield from _read_file(project, findings, path, loads=path.suffix in YAML or not alone)


def _read_file(project: Project, findings: Findings, path: Path, *, loads: bool) -> Iterator[Placed]:
    """`loads`: promptfoo reads the files that these tests name at once, and then neither trims nor spares them."""
    file = project.name(path)
    if path.suffix.lower() == ".csv":
        env = project.config.get("env")
        delimiter = (os.environ | (env if isinstance(env, dict) else {})).get("PROMPTFOO_CSV_DELIMITER") or ","
        tests = [*read_sheet(project.text(path), file, str(delimiter))]
        if any(not (test["assert"] or any(test["vars"].values())) for _, test in tests):
            findings.note(f"{file} has rows of empty cells, which are tests to promptfoo, and so here.")
    elif path.suffix.lower() in (*DATA, ".jsonl"):
        entries = listed(project.dereference(project.data(path), path))
        tests = [(f"{file}, test {number}", entry) for number, entry in enumerate(entries, 1)]
        tests = [(where, project.load_within(entry, where) if loads else entry) for where, entry in tests]
    else:
        raise mistake(file, "this is not a kind of file that holds tests.", "Save it as .csv, .yaml, .json or .jsonl.")
    if not tests:
        raise mistake(file, "there are no tests.", "Add some, or take the file out of the config.")
    return ((where, _with_vars(project, test, where, path.parent)) for where, test in tests)


def _with_vars(project: Project, written: Any, where: str, folder: Path) -> dict[str, Any]:
    """The test, checked, with its vars read if they are in files."""
    test = dict(validate(Written, written, where).model_extra or {})
    if isinstance(sources := test.get("vars"), str | list):
        test["vars"] = {}
        for path in (path for source in listed(sources) for path in project.find_all(str(source), where, folder)):
            if not isinstance(values := project.load_within(project.data(path), where), dict):
                raise mistake(where, f"{quoted(project.name(path))} holds no vars.", "Make it a mapping of names.")
            test["vars"] |= values
    if "assert" in test:
        test["assert"] = listed(project.load(test["assert"], where))
    validate(Test, test, where)
    return test
