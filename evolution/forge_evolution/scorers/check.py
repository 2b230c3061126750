"""A scorer tied to a table of cases: where its expected values come from, and what `negate` means."""

import json
from typing import Any

from forge.protocol.mistakes import mistake, quoted
from forge_evolution.cases import Case, CaseTable
from forge_evolution.cases.table import is_blank
from forge_evolution.scorers.scorer import Comparison, Result, Scorer, Trial, Unscorable, failure


class Check:
    def __init__(self, scorer: Scorer, table: CaseTable, where: str) -> None:
        self._label = f"the scorer '{scorer.name}'"
        self.scorer = scorer = scorer.resolve(table, f"{self._label} ({where})")
        self.column = scorer.expected if isinstance(scorer, Comparison) else None
        literal = scorer.value if isinstance(scorer, Comparison) else None
        self._literal = None if literal is None else self._prepare(literal, where, "Correct its 'value'.")

    def expected(self, case: Case) -> Any:
        """Prepared on each use, so that a large suite is not held in memory twice."""
        if self.column is None:
            return self._literal
        cell = case.values.get(self.column)
        if is_blank(cell):
            what = f"{quoted(self.column)} is empty, so {self._label} has nothing to compare with."
            raise mistake(case.place, what, "Fill it in or delete the case.")
        return self._prepare(cell, case.place, "Correct it or delete the case.")

    def _prepare(self, written: Any, where: str, cure: str) -> Any:
        try:
            return self.scorer.prepare(written)
        except ValueError as error:
            raise mistake(where, f"{self._label} cannot use {quoted(written)}: {error}.", cure) from None

    def _subject(self, trial: Trial) -> Trial:
        if self.scorer.file:
            return trial._replace(output=trial.services.read(self.scorer.file))
        if self.scorer.of == "tool_calls":
            return trial._replace(output=json.dumps(trial.calls, ensure_ascii=False))
        return trial

    async def run(self, trial: Trial) -> Result:
        try:
            result = await self.scorer.check(self._subject(trial), self.expected(trial.case))
        except Unscorable as error:
            return failure(f"could not be scored: {error}")
        if not self.scorer.negate:
            return result
        return Result(not result.passed, 1 - result.score, result.note or "matched, and must not")
