"""The tool_calls scorer: did the model ask for the right tools, with the right arguments."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from forge.protocol.mistakes import quoted
from forge_evolution.scorers.scorer import PASS, Comparison, Result, Trial, failure
from forge_evolution.scorers.structure import as_json, difference

_SHAPE = 'write a tool\'s name, or a list such as [{"name": "refund", "arguments": {"order": 7}}]'


class _Wanted(NamedTuple):
    name: str
    arguments: dict[str, Any] | None


class ToolCalls(Comparison):
    ordered: bool = True
    extra_calls: bool = False
    extra_arguments: bool = False

    def prepare(self, expected: Any) -> list[_Wanted]:
        if isinstance(expected, str) and not expected.lstrip().startswith(("[", "{")):
            expected = [name.strip() for name in expected.split(",")]
        value = as_json(expected)
        return [_wanted(item) for item in (value if isinstance(value, list) else [value])]

    async def check(self, trial: Trial, expected: list[_Wanted]) -> Result:
        calls = trial.calls
        if self.extra_calls or len(calls) == len(expected):
            fitting = [[at for at, call in enumerate(calls) if self._fits(call, wanted)] for wanted in expected]
            if (_in_order if self.ordered else _in_any_order)(fitting):
                return PASS
        made = (f"{call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})" for call in calls[:10])
        return failure(f"called {', '.join(made) or 'no tool'}")

    def _fits(self, call: dict[str, Any], wanted: _Wanted) -> bool:
        given = call["arguments"]
        if call["name"] != wanted.name or not isinstance(given, dict):
            return False
        if wanted.arguments is None:
            return True
        if self.extra_arguments:
            given = {key: value for key, value in given.items() if key in wanted.arguments}
        return not difference(given, wanted.arguments, "")


def _wanted(item: Any) -> _Wanted:
    item = {"name": item} if isinstance(item, str) else item
    if not isinstance(item, dict) or not (isinstance(item.get("name"), str) and item["name"]):
        raise ValueError(_SHAPE)
    if unknown := item.keys() - {"name", "arguments"}:
        raise ValueError(f"the key {quoted(min(unknown))} is unknown; {_SHAPE}")
    if not isinstance(item.get("arguments", {}), dict):
        raise ValueError(_SHAPE)
    return _Wanted(item["name"], item.get("arguments"))


def _in_order(fitting: Sequence[Sequence[int]]) -> bool:
    """`fitting` has, for each expected call, the places of the calls that would do."""
    last = -1
    for places in fitting:
        if not (later := [at for at in places if at > last]):
            return False
        last = later[0]
    return True


def _in_any_order(fitting: Sequence[Sequence[int]]) -> bool:
    """A matching, since a loose expectation could otherwise take the one call that fits an exact one."""
    taken: dict[int, int] = {}

    def seat(wanted: int, tried: set[int]) -> bool:
        for at in fitting[wanted]:
            if at not in tried:
                tried.add(at)
                if at not in taken or seat(taken[at], tried):
                    taken[at] = wanted
                    return True
        return False

    return all(seat(wanted, set()) for wanted in range(len(fitting)))
