"""The json scorer: is it JSON, is it the expected JSON, does it fit a schema."""

import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import Field, field_validator
lazy import jsonschema_rs
lazy from jsonschema_rs import ValidationError, Validator

from forge.protocol.json_values import STANDARD, check_value, parse_json
from forge_evolution.scorers.embedded_json import objects_in, unfenced
from forge_evolution.scorers.scorer import PASS, Comparison, Result, Trial, Unscorable, failure

_REFERENCE = re.compile(r'"\$(ref|dynamicRef|recursiveRef)"')
_ALTERNATIVES = re.compile(r'"(any|one|all)Of"')


class Json(Comparison):
    needs_expected = False

    find: Literal["whole", "fenced", "inside"] = "whole"
    shape: dict[str, Any] | None = Field(None, alias="schema")

    @field_validator("shape", mode="before")
    @classmethod
    def _compile_the_schema(cls, schema: Any) -> Any:
        if schema is not None:
            schema = as_json(schema)
            if isinstance(schema, dict):
                compile_schema(json.dumps(schema))
        return schema

    @cached_property
    def _schema_text(self) -> str:
        return json.dumps(self.shape)

    def prepare(self, expected: Any) -> tuple[Any]:
        # Wrapped, so that an expected null differs from no expected value.
        return (as_json(expected),)

    async def check(self, trial: Trial, expected: tuple[Any] | None) -> Result:
        problem = "the output holds no JSON object"
        try:
            for value in self._values(trial.output):
                if not (problem := self._misfit(value) or (difference(value, *expected, "") if expected else "")):
                    return PASS
        except json.JSONDecodeError as error:
            problem = f"not JSON: {error}"
        except ValueError as error:
            raise Unscorable(str(error)) from None
        return failure(problem)

    def _values(self, output: str) -> Iterator[Any]:
        if self.find == "inside":
            return (value for value, _ in objects_in(output, STANDARD))
        return iter([parse_json(unfenced(output) if self.find == "fenced" else output, STANDARD)])

    def _misfit(self, value: Any) -> str:
        if self.shape is None:
            return ""
        validator = compile_schema(self._schema_text)
        if validator.is_valid(value):
            return ""
        # Where references meet alternatives, an explanation can grow exponentially with the depth of the value.
        if _REFERENCE.search(self._schema_text) and _ALTERNATIVES.search(self._schema_text):
            return "does not fit the schema"
        return _explain(next(validator.iter_errors(value)))


def _explain(error: ValidationError) -> str:
    return f"at /{'/'.join(map(str, error.instance_path))}: {error.message}"


def as_json(written: Any) -> Any:
    """Text is parsed, since a CSV cell has no other way to hold a structure."""
    try:
        if isinstance(written, str):
            return parse_json(written)
        check_value(written)
        return json.loads(json.dumps(written))
    except (ValueError, TypeError) as error:
        raise ValueError(f"it is not JSON: {error}") from None


@lru_cache(maxsize=1024)
def compile_schema(schema: str) -> Validator:

    try:
        # The backtracking engine reports giving up as a mismatch, which `not` or `negate` would turn into a pass.
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=True, pattern_options=jsonschema_rs.RegexOptions(), mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = _explain(error) if isinstance(error, jsonschema_rs.ValidationError) else error
        raise ValueError(
            f"it is not a usable JSON Schema: {problem}. "
            "A $ref must point inside the schema, and a pattern may not look around or refer back."
        ) from None


def difference(got: Any, wanted: Any, path: str) -> str:
    """The first place where two values differ. Unlike in Python, true is not 1."""
    if isinstance(got, dict) and isinstance(wanted, dict):
        if keys := got.keys() ^ wanted.keys():
            return f"{path}/{min(keys)} is {'not expected' if min(keys) in got else 'missing'}"
        pairs = [(key, got[key], item) for key, item in wanted.items()]
    elif isinstance(got, list) and isinstance(wanted, list) and len(got) == len(wanted):
        pairs = [(index, got[index], item) for index, item in enumerate(wanted)]
    else:
        return "" if got == wanted and isinstance(got, bool) == isinstance(wanted, bool) else f"{path or '/'} differs"
    return next(filter(None, (difference(one, other, f"{path}/{key}") for key, one, other in pairs)), "")
