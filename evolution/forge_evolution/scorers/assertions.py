"""The checks that one case carries in its `assert` column."""

import json
from typing import Any, NamedTuple

from pydantic import Field, model_validator

from forge.protocol.json_values import parse_json
from forge.protocol.mistakes import mistake, quoted
from forge.protocol.records import Settings
from forge.workspace.settings import validate
from forge_evolution.cases import CaseTable
from forge_evolution.scorers.check import Check
from forge_evolution.scorers.scorer import Result, Share, Trial
from forge_evolution.scorers.spec import ScorerSpec
lazy from forge.protocol.yaml_values import parse_yaml

_EXAMPLE = 'Write a list such as [{"type": "contains", "value": "refund"}].'


class _Weighted(Settings):
    scorer: ScorerSpec | None = None
    weight: float = Field(1, ge=0, le=1e9)


class _Group(Settings):
    checks: list[dict[str, Any]]
    threshold: Share | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_a_list_or_one_check(cls, written: Any) -> Any:
        if isinstance(written, list):
            return {"checks": written}
        return {"checks": [written]} if "type" in written else written


class Assertions(NamedTuple):
    members: tuple[Check | Assertions, ...]
    weights: tuple[float, ...]
    threshold: float | None

    @property
    def checks(self) -> list[Check]:
        return [
            check for member in self.members for check in ([member] if isinstance(member, Check) else member.checks)
        ]

    @property
    def can_fail(self) -> bool:
        if self.threshold is not None:
            return bool(self.checks) and self.threshold != 0
        return any(isinstance(member, Check) or member.can_fail for member in self.members)

    async def run(self, trial: Trial) -> Result:
        notes = []
        earned = total = 0.0
        for member, weight in zip(self.members, self.weights, strict=True):
            result = await member.run(trial)
            earned += result.score * weight
            total += weight
            if not result.passed:
                notes.append(_describe(member, result) if isinstance(member, Check) else result.note)
        score = earned / total if total else 0.0
        if self.threshold is None:
            return Result(not notes, score, "; ".join(notes))
        if score >= self.threshold:
            return Result(True, score)
        return Result(False, score, "; ".join([f"scored {score:.3g}, under {self.threshold:g}", *notes]))


def _describe(check: Check, result: Result) -> str:
    value = getattr(check.scorer, "value", None)
    title = check.scorer.name if value is None else f"{check.scorer.name} {quoted(value)}"
    return f"{title}: {result.note}" if result.note else title


def parse_assertions(written: Any, table: CaseTable, place: str) -> Assertions:
    where = f"{place}, assert"
    if isinstance(written, str):
        written = _parse_cell(written, where)
    if not isinstance(written, list | dict):
        raise mistake(where, f"{quoted(written)} is not a list of checks.", _EXAMPLE)
    return _parse_group(written, table, where, " ")


def _parse_group(written: Any, table: CaseTable, where: str, separator: str) -> Assertions:
    group = validate(_Group, written, where)
    members, weights = [], []
    for number, entry in enumerate(group.checks, 1):
        place = f"{where}{separator}{number}"
        rest = {key: value for key, value in entry.items() if key != "weight"}
        nested = "checks" in rest and "type" not in rest
        weighted = validate(_Weighted, {"weight": entry.get("weight", 1)} | ({} if nested else {"scorer": rest}), place)
        member = Check(weighted.scorer, table, place) if weighted.scorer else _parse_group(rest, table, place, ".")
        # A weightless check cannot change the outcome, so it is validated but never paid for.
        if weighted.weight:
            members.append(member)
            weights.append(weighted.weight)
    return Assertions(tuple(members), tuple(weights), group.threshold)


def _parse_cell(cell: str, where: str) -> Any:
    try:
        return parse_json(cell)
    except json.JSONDecodeError:
        return parse_yaml(cell, f"{where} cell")
    except ValueError as error:
        raise mistake(where, f"{error}.", _EXAMPLE) from None
