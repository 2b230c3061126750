"""From a prompt and a file of cases to a target, with no TOML to write."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import File
from forge.workspace.prompts import Prompt
from forge_evolution.cases import CaseTable, aliases, read_cases
from forge_evolution.cases.columns import ID, column_key
from forge_evolution.context import Capability, Context
from forge_evolution.drafts import Added, Draft, earlier_addition, install, name_after
from forge_evolution.policy import recommend

_ANSWER_COLUMNS = ("expected", "expected_output", "label", "answer", "ideal", "gold", "reference", "target", "output")
_LENIENT = {"equals": ["trim", "case", "punctuation", "separators"], "contains": ["trim", "case"]}


def add_target(
    context: Context,
    path: str | Path,
    cases: str | Path,
    *,
    name: str | None = None,
    provider: Mapping[str, Any] | None = None,
    expected: str | None = None,
    scorer: str = "equals",
    slice_by: str | None = None,
    rule: str | None = None,
    command_id: str | None = None,
) -> Added:
    """`provider` holds the keys of a [providers] table. Without it, the workspace's default provider is used."""
    context.require(Capability.REGISTER)
    workspace = context.adopt_folder()
    prompt, cases_path = (_existing(context, file) for file in (path, cases))
    name = name or name_after(prompt)
    command = context.command(Capability.REGISTER, command_id, name, provider, expected, scorer, slice_by, rule)
    if earlier := earlier_addition(context, command):
        return earlier
    if not prompt.is_relative_to(workspace.root):
        message = f"{prompt} is outside the workspace, {workspace.root}."
        raise ForgeError(Code.VALIDATION, message, hint="Move it inside, or run this in a folder above it.")
    prompt_path, folder = prompt.relative_to(workspace.root).as_posix(), f"suites/{name}"
    files: dict[str, File] = {}
    if cases_path.is_relative_to(workspace.root):
        cases_file = cases_path.relative_to(workspace.root).as_posix()
    else:
        cases_file = f"{folder}/{cases_path.name}"
        files[cases_file] = File(cases_path.read_bytes())
    table = read_cases(cases_path.read_bytes(), cases_file)
    used = _used_columns(prompt_path, prompt.read_bytes(), table)

    notes = []
    suite: dict[str, Any] = {"version": "1", "cases": posixpath.relpath(cases_file, folder)}
    if slice_by:
        suite["slice_by"] = slice_by
    if expected or not all(case.assertions for case in table.cases):
        column = table.column(expected, "--expected") if expected else _answer_column(table, used)
        lenience = {"normalize": _LENIENT[scorer]} if scorer in _LENIENT else {}
        suite["scorers"] = [{"name": "accuracy", "type": scorer, "expected": column, **lenience}]
        ignoring = f", ignoring differences of {', '.join(_LENIENT[scorer][1:])}" if lenience else ""
        notes.append(f"Each reply is scored by '{scorer}' against the column '{column}'{ignoring}.")
    policy, why = recommend(len(table.cases), "accuracy" if "scorers" in suite else "assertions")
    if rule:
        policy = tomli_w.dumps({"version": "1", "rule": rule})
    else:
        notes.append(why)
    return install(context, command, Draft(name, [prompt_path], suite, policy, provider, files, notes))


def _existing(context: Context, file: str | Path) -> Path:
    path = (context.folder / file).resolve()
    if not path.is_file():
        hint = "For a target of several files, write its table in .pulsing/forge.toml." if path.is_dir() else None
        raise ForgeError(Code.VALIDATION, f"{file} is not a file.", hint=hint or "Check the path.")
    return path


def _used_columns(path: str, data: bytes, table: CaseTable) -> set[str]:
    variables = Prompt(path, {path: data}.get).variables()
    used = {column for column in table.columns if variables.intersection(aliases(column))}
    if used:
        return used
    inputs = [column for column in table.columns if column_key(column) not in (ID, *_ANSWER_COLUMNS)] or table.columns
    hint = f"Put {{{{ {aliases(inputs[0])[-1]} }}}} where a case's text belongs."
    raise ForgeError(
        Code.VALIDATION,
        f"{path} uses no column of {table.file}{f' (it names {min(variables)!r})' if variables else ''}, "
        "so every case would send the same request.",
        hint=suggest(min(variables), table.columns) if variables else hint,
    )


def _answer_column(table: CaseTable, used: set[str]) -> str:
    unused = [column for column in table.columns if column not in used and column_key(column) != ID]
    fitting = [column for column in unused if column_key(column) in _ANSWER_COLUMNS] or unused
    if len(fitting) == 1:
        return fitting[0]
    raise ForgeError(
        Code.VALIDATION,
        f"{table.file}: it is not clear which column holds the right answers.",
        hint=f"Name it with --expected: {', '.join(fitting)}." if fitting else "Add one that the prompt does not use.",
    )
