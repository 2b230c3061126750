"""Writes docs/reference/ from the commands and the settings models: python -m tests.docs.reference"""

import ast
import inspect
import json
from enum import Enum
from functools import cache
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from forge.cli.verbs import CONTROLLER_VERBS, OWN_VERBS
from forge.workspace.config import Config
from forge.workspace.revisions.site import RevisionSettings
from forge_evolution.policy import Policy
from forge_evolution.scorers.scorer import Comparison, Scorer
from forge_evolution.scorers.spec import TYPES, scorer_model
from forge_evolution.suite import Suite

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
NOTICE = "<!-- Generated from the code by `make reference`. -->"
FILES = {
    "forge.toml": (
        Config,
        "It lies in `.pulsing/`. See [targets](../releases.md#targets), [providers](../providers.md), "
        "[tools](../tools.md), [integrations](../integrations.md) and [Sessions](../sessions.md).",
    ),
    "suite.toml": (Suite, "See [suites](../suites.md) and [scorers](../scorers.md)."),
    "A policy": (Policy, "See [policies](../policies.md), [approvals](../teams.md) and [guards](../production.md)."),
    "revisions.toml": (RevisionSettings, "It lies in `.pulsing/`. See [revisions](../revisions.md)."),
}
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "any"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def pages():
    return {"commands.md": _commands_page(), "settings.md": _settings_page()}


@cache
def command_of(verb):
    package = "forge_evolution.cli" if verb in CONTROLLER_VERBS else "forge.cli"
    return typer.main.get_command(import_module(f"{package}.{verb}").app)


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _commands_page():
    verbs = CONTROLLER_VERBS | OWN_VERBS
    parts = [
        NOTICE,
        "# Commands",
        "[Exit status, `--json` and variables](../commands.md) are the same for all.",
        _table(["Verb", "Does"], [[f"[`{verb}`](#forge-{verb})", purpose] for verb, purpose in verbs.items()]),
    ]
    for verb, purpose in verbs.items():
        parts += [f"## forge {verb}"]
        if subcommands := getattr(command_of(verb), "commands", None):
            parts += [f"{purpose.partition(':')[0]}."]
            for name, command in subcommands.items():
                parts += [f"### forge {verb} {name}", *_describe(f"forge {verb} {name}", command)]
        else:
            parts += _describe(f"forge {verb}", command_of(verb))
    return "\n\n".join(parts) + "\n"


def _describe(name, command):
    usage, rows = [name], []
    for parameter in command.params:
        if parameter.hidden:
            continue
        spelling = _spelling(parameter)
        if parameter.required or parameter.param_type_name == "argument" or spelling == "--json":
            usage.append(spelling if parameter.required or spelling[0] == "[" else f"[{spelling}]")
        notes = [parameter.help or ""]
        if parameter.multiple and "repeated" not in notes[0]:
            notes.append("May be repeated.")
        if parameter.default not in (None, "") and "default" not in notes[0].lower() and not _is_flag(parameter):
            notes.append(f"Default: `{parameter.default}`.")
        if spelling != "--json" and (any(notes) or parameter.param_type_name == "option"):
            rows.append([f"`{spelling}`", " ".join(filter(None, notes))])
    parts = [f"`{' '.join(usage)}`", inspect.cleandoc(command.help)]
    return [*parts, _table(["Takes", "Meaning"], rows)] if rows else parts


def _spelling(parameter):
    choices = _choices(parameter.type_descriptor.annotation)
    value = parameter.metavar or "|".join(choices) or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if _is_flag(parameter) else f"{names} {value}"


def _is_flag(parameter):
    return isinstance(parameter.default, bool)


def _choices(kind):
    if get_origin(kind) is Literal:
        return get_args(kind)
    return [member.value for member in kind] if _is(kind, Enum) else ()


def _is(kind, base):
    return isinstance(kind, type) and issubclass(kind, base)


def _settings_page():
    parts = [NOTICE, "# Settings", "Every key of the files that you write. An unknown key is an error."]
    for title, (model, introduction) in FILES.items():
        parts += [f"## {title}", introduction, *_tables(model, "")]
    return "\n\n".join(parts) + "\n"


def _tables(model, path):
    rows, below = [], []
    for name, field in model.model_fields.items():
        inner, shape = _table_in(field.annotation)
        if inner is None:
            rows.append([f"`{name}`", _kind(field), _default(field), _meaning(model, name)])
            continue
        place = f"{path}{name}.NAME" if shape is dict else f"{path}{name}"
        below += [f"### `[[{place}]]`" if shape is tuple else f"### `[{place}]`"]
        below += _scorer_tables() if inner is Scorer else _tables(inner, f"{place}.")
    return [_table(["Key", "Value", "Default", "Meaning"], rows), *below]


def _scorer_tables():
    rows = [
        [f"`{kind}`", f"`{field.alias or name}`", _kind(field), _default(field)]
        for kind in TYPES
        for name, field in scorer_model(kind).model_fields.items()
        if name not in Comparison.model_fields
    ]
    note = "[Scorers](../scorers.md#types) explains each type and its keys."
    return [*_tables(Comparison, ""), note, _table(["Type", "Key", "Value", "Default"], rows)]


def _table_in(kind):
    """The model that a key holds, and whether it holds a list or a mapping of them."""
    for inner in (kind, *get_args(kind)):
        if _is(model := get_args(inner)[0] if get_origin(inner) is Annotated else inner, BaseModel):
            return model, get_origin(kind)
    return None, None


def _kind(field):
    limits = [(sign, getattr(limit, name, None)) for limit in field.metadata for name, sign in _BOUNDS.items()]
    bounds = [f"{sign} {bound:,.10g}" for sign, bound in limits if bound is not None]
    return ", ".join([_words(field.annotation), *bounds])


def _words(kind):
    origin, inner = get_origin(kind), get_args(kind)
    if isinstance(kind, TypeAliasType):
        return _words(kind.__value__)
    if origin is Annotated:
        return _kind(FieldInfo.from_annotation(kind))
    if choices := _choices(kind):
        return ", ".join(f"`{choice}`" for choice in choices)
    if origin is UnionType:
        return " or ".join(_words(one) for one in inner if one is not NoneType)
    if origin in (tuple, frozenset):
        item = _words(inner[0])
        return f"list of ({item})" if " or " in item else f"list of {item}"
    return "table" if origin is dict else _WORDS[kind]


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, frozenset):
        value = sorted(value)
    return "" if value in (None, "", (), {}) else f"`{json.dumps(value)}`"


def _meaning(model, name):
    """The text beneath the field. Pydantic could read it too, but would do so each time that Forge starts."""
    owner = next(base for base in model.__mro__ if name in inspect.get_annotations(base))
    for field, text in pairwise(_statements(owner)):
        if isinstance(field, ast.AnnAssign) and field.target.id == name and isinstance(text, ast.Expr):
            return " ".join(text.value.value.split())
    raise LookupError(f"{owner.__name__}.{name} needs a docstring beneath it, for the reference.")


@cache
def _statements(model):
    return ast.parse(inspect.getsource(model)).body[0].body


if __name__ == "__main__":
    for file, text in pages().items():
        (FOLDER / file).write_text(text)
