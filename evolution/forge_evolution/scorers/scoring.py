"""All the scorers of one suite."""

from collections.abc import Sequence
from typing import NamedTuple

from forge.protocol.mistakes import mistake
from forge_evolution.cases import Case, CaseTable
from forge_evolution.scorers.check import Check
from forge_evolution.scorers.scorer import PASS, Attempt, Result, Services, Trial
from forge_evolution.scorers.spec import ScorerSpec
lazy from forge_evolution.scorers.assertions import Assertions, parse_assertions

ASSERTIONS = "assertions"
MAX_NOTE = 300


class Scores(NamedTuple):
    values: dict[str, float]
    notes: dict[str, str]


class Scoring:
    """Building one finds every mistake that can be found before a model is called."""

    def __init__(self, specs: Sequence[ScorerSpec], table: CaseTable, file: str) -> None:
        self._assertions = _parse_all(table)
        self._checks: dict[str, Check] = {}
        for spec in specs:
            if not spec.name.strip():
                raise mistake(file, f"a scorer of type '{spec.type}' has an empty name.", "Name it.")
            if spec.name == ASSERTIONS:
                raise mistake(file, f"'{ASSERTIONS}' is the metric of the cases' own checks.", "Rename the scorer.")
            if spec.name in self._checks:
                raise mistake(file, f"two scorers are called '{spec.name}'.", "Give each a 'name' of its own.")
            self._checks[spec.name] = Check(spec, table, file)
        for case in table.cases:
            self._verify(case, file)

        self.graded = {name: check.scorer.is_graded for name, check in self._checks.items()}
        """Each metric, and whether it takes values between 0 and 1."""
        if self._assertions:
            self.graded[ASSERTIONS] = False
        checks = {*self._checks.values(), *(check for own in self._assertions.values() for check in own.checks)}
        self.hidden = frozenset(check.column for check in checks if check.column is not None)
        """The columns of expected answers, which the runner never sees."""
        self.providers = frozenset(name for check in checks for name in check.scorer.providers)
        self.functions = frozenset(name for check in checks for name in check.scorer.functions)
        self.needs_workspace = any(check.scorer.needs_workspace for check in checks)

    def _verify(self, case: Case, file: str) -> None:
        own = self._assertions.get(case.id)
        if not self._checks and not (own and own.can_fail):
            cure = f"Add a [[scorers]] table to {file}, or give the case an 'assert' that can fail."
            raise mistake(case.place, "nothing checks this case.", cure)
        for check in (*self._checks.values(), *(own.checks if own else ())):
            check.expected(case)

    async def score(self, case: Case, attempt: Attempt, services: Services) -> Scores:
        trial = Trial(*attempt, case, services)
        scores = Scores({}, {})
        for name, check in self._checks.items():
            self._record(scores, name, await check.run(trial))
        if self._assertions:
            own = self._assertions.get(case.id)
            self._record(scores, ASSERTIONS, await own.run(trial) if own else PASS)
        return scores

    def _record(self, scores: Scores, metric: str, result: Result) -> None:
        scores.values[metric] = value = result.score if self.graded[metric] else float(result.passed)
        if result.note and value < 1:
            # A note can quote a model, and it ends up in terminals and reports.
            note = "".join(char if char.isprintable() else " " for char in result.note[:MAX_NOTE])
            scores.notes[metric] = note if len(result.note) <= MAX_NOTE else f"{note[:-1]}…"


def _parse_all(table: CaseTable) -> dict[str, Assertions]:
    if not (cases := [case for case in table.cases if case.assertions not in (None, [])]):
        return {}

    by_spelling: dict[str, Assertions] = {}
    by_case = {}
    for case in cases:
        spelling = repr(case.assertions)
        if spelling not in by_spelling:
            by_spelling[spelling] = parse_assertions(case.assertions, table, case.place)
        by_case[case.id] = by_spelling[spelling]
    return by_case
