"""Picks a scorer by its `type`. Only the types in use are imported, to keep start-up short."""

from importlib import import_module
from typing import Annotated, Any

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from forge.protocol.errors import suggest
from forge_evolution.scorers.scorer import Scorer

TYPES = {
    "equals": ("text", "Equals"),
    "contains": ("text", "Contains"),
    "contains_any": ("text", "ContainsAny"),
    "contains_all": ("text", "ContainsAll"),
    "starts_with": ("text", "StartsWith"),
    "regex": ("pattern", "Regex"),
    "numeric": ("numeric", "Numeric"),
    "json": ("structure", "Json"),
    "edit_distance": ("similarity", "EditDistance"),
    "token_f1": ("similarity", "TokenF1"),
    "judge": ("judge", "Judge"),
    "python": ("function", "Python"),
    "tool_calls": ("calls", "ToolCalls"),
    "command": ("command", "Command"),
    "latency": ("usage", "Latency"),
    "cost": ("usage", "Cost"),
}


def scorer_model(kind: str) -> type[Scorer]:
    module, name = TYPES[kind]
    model: type[Scorer] = getattr(import_module(f"{__package__}.{module}"), name)
    return model


def _parse(table: Any) -> Scorer:
    if isinstance(table, Scorer):
        return table
    if not isinstance(table, dict) or not isinstance(kind := table.get("type"), str):
        raise ValueError(f"a scorer is a table with a 'type'. Choose from: {', '.join(TYPES)}.")
    if kind not in TYPES:
        raise ValueError(f"unknown scorer type '{kind}'. {suggest(kind, TYPES)}")
    return scorer_model(kind).model_validate(table)


ScorerSpec = Annotated[Scorer, GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(_parse))]
