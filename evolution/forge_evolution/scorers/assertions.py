"""The checks that one case carries in its `assert` column."""

import json
from typing import Any, NamedTuple

from pydantic import Field, model_validator

from forge.protocol.records import Settings
from forge.workspace.settings import validate
from forge_evolution.cases import CaseTable
from forge_evolution.cases.problems import mistake, quoted
from forge_evolution.cases.values import parse_json
from forge_evolution.scorers.check import Check
from forge_evolution.scorers.scorer import PASS, Result, Share, Trial, failure
from forge_evolution.scorers.spec import ScorerSpec

_EXAMPLE = 'Write a list such as [{"type": "contains", "value": "refund"}].'


class _Weighted(Settings):
    scorer: ScorerSpec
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
    checks: tuple[Check, ...]
    weights: tuple[float, ...]
    threshold: float | None

    @property
    def can_fail(self) -> bool:
        return bool(self.checks) and self.threshold != 0

    async def run(self, trial: Trial) -> Result:
        notes = []
        earned = total = 0.0
        for check, weight in zip(self.checks, self.weights, strict=True):
            result = await check.run(trial)
            earned += result.score * weight
            total += weight
            if not result.passed:
                notes.append(_describe(check, result))
        if self.threshold is None:
            return failure("; ".join(notes)) if notes else PASS
        score = earned / total if total else 0.0
        if score >= self.threshold:
            return PASS
        return failure("; ".join([f"scored {score:.3g}, under {self.threshold:g}", *notes]))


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
    group = validate(_Group, written, where)
    checks, weights = [], []
    for number, entry in enumerate(group.checks, 1):
        scorer = {key: value for key, value in entry.items() if key != "weight"}
        weighted = validate(_Weighted, {"scorer": scorer, "weight": entry.get("weight", 1)}, f"{where} {number}")
        check = Check(weighted.scorer, table, f"{where} {number}")
        # A weightless check cannot change the outcome, so it is validated but never paid for.
        if weighted.weight:
            checks.append(check)
            weights.append(weighted.weight)
    return Assertions(tuple(checks), tuple(weights), group.threshold)


def _parse_cell(cell: str, where: str) -> Any:
    try:
        return parse_json(cell)
    except json.JSONDecodeError:
        from forge_evolution.cases.yaml_records import parse_yaml

        return parse_yaml(cell, f"{where} cell")
    except ValueError as error:
        raise mistake(where, f"{error}.", _EXAMPLE) from None
