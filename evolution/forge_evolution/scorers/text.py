"""Scorers that look for the expected text in the output."""

from typing import Any

from forge.protocol.json_values import parse_json
from forge.protocol.mistakes import quoted
from forge_evolution.scorers.normalization import Step, normalize
from forge_evolution.scorers.scorer import FAIL, PASS, Comparison, Result, Trial, failure


def as_text(expected: object) -> str:
    if isinstance(expected, str):
        return expected
    if isinstance(expected, bool):
        return "true" if expected else "false"
    if isinstance(expected, int | float):
        return str(expected)
    raise ValueError("it is not text. Lists are for contains_any and contains_all, and structures for json")


class TextComparison(Comparison):
    normalize: tuple[Step, ...] = ("trim",)

    def prepare(self, expected: Any) -> Any:
        if text := normalize(as_text(expected), self.normalize):
            return text
        raise ValueError("nothing is left of it to compare with")


class Equals(TextComparison):
    def prepare(self, expected: Any) -> Any:
        # Only a literal can be empty here, and then it was meant.
        return expected if expected == "" else super().prepare(expected)

    async def check(self, trial: Trial, expected: str) -> Result:
        return PASS if normalize(trial.output, self.normalize) == expected else FAIL


class Contains(TextComparison):
    async def check(self, trial: Trial, expected: str) -> Result:
        return PASS if expected in normalize(trial.output, self.normalize) else FAIL


class StartsWith(TextComparison):
    async def check(self, trial: Trial, expected: str) -> Result:
        return PASS if normalize(trial.output, self.normalize).startswith(expected) else FAIL


class _ListComparison(TextComparison):
    def prepare(self, expected: Any) -> list[str]:
        if isinstance(expected, str):
            expected = _split(expected)
        items = expected if isinstance(expected, list) else [expected]
        if not items or "" in items or None in items:
            raise ValueError("the list, or an item of it, is empty")
        return [*map(super().prepare, items)]


def _split(cell: str) -> Any:
    if not cell.lstrip().startswith("["):
        return [item.strip() for item in cell.split(",")]
    try:
        return parse_json(cell)
    except ValueError:
        raise ValueError('it starts like a JSON list but is not one. Write ["a", "b"] or a, b') from None


class ContainsAny(_ListComparison):
    async def check(self, trial: Trial, expected: list[str]) -> Result:
        output = normalize(trial.output, self.normalize)
        return PASS if any(item in output for item in expected) else FAIL


class ContainsAll(_ListComparison):
    async def check(self, trial: Trial, expected: list[str]) -> Result:
        output = normalize(trial.output, self.normalize)
        missing = [item for item in expected if item not in output]
        return failure(f"lacks {', '.join(map(quoted, missing))}") if missing else PASS
