"""The python scorer: the user's own function, run in a sandbox."""

from typing import Any, Self

from pydantic import JsonValue, field_validator, model_validator

from forge.protocol.errors import suggest
from forge.protocol.mistakes import mistake, quoted
from forge_evolution.cases.columns import ASSERT
from forge_evolution.scorers.scorer import Comparison, Result, Share, Trial
from forge_evolution.scorers.verdict import read_verdict

_KEYS = ("pass", "score", "reason")


class Python(Comparison):
    needs_expected = False

    function: str
    threshold: Share | None = None
    graded: bool = True
    arguments: dict[str, JsonValue] | None = None
    """Lets one function, and so one warm process, serve many checks."""

    @field_validator("function")
    @classmethod
    def _name_a_file_and_a_function(cls, function: str) -> str:
        file, _, name = function.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ValueError("write it as 'file.py:name'.")
        return function

    @model_validator(mode="after")
    def _take_no_literal(self) -> Self:
        if self.value is not None:
            raise ValueError("the function is given the output and the case, not 'value'. Put it in a column.")
        return self

    @property
    def is_graded(self) -> bool:
        return self.graded and self.threshold is None

    @property
    def functions(self) -> tuple[str, ...]:
        return (self.function,)

    async def check(self, trial: Trial, expected: Any) -> Result:
        # The name is reserved, so it can hide no column.
        case = trial.case.values if self.arguments is None else {**trial.case.values, ASSERT: self.arguments}
        answer = await trial.services.call(self.function, trial.output, case)
        try:
            return read_verdict(_as_verdict(answer), self.threshold)
        except ValueError as error:
            cure = "Return a bool, a number from 0 to 1, or a dict with 'pass', 'score' and 'reason'."
            raise mistake(trial.case.place, f"{self.function} gave no usable result: {error}.", cure) from None


def _as_verdict(answer: Any) -> dict[str, Any]:
    if isinstance(answer, bool):
        return {"pass": answer}
    if isinstance(answer, int | float):
        return {"score": answer}
    if not isinstance(answer, dict):
        raise ValueError(f"it returned {quoted(answer)}")
    for key in answer:
        if key not in _KEYS:
            raise ValueError(f"the key {quoted(key)} is unknown ({suggest(key, _KEYS)})")
    return answer
