"""The {pass, score, reason} object that judges and Python scorers answer with."""

from typing import Any

from forge.protocol.mistakes import quoted
from forge_evolution.scorers.scorer import Result, grade


def read_verdict(verdict: dict[str, Any], threshold: float | None) -> Result:
    """Raises ValueError rather than guess: "false" is true in Python, and 7 may be out of 10 or 100."""
    passed, score, reason = verdict.get("pass"), verdict.get("score"), verdict.get("reason")
    if "pass" in verdict and not isinstance(passed, bool):
        raise ValueError(f"'pass' is {quoted(passed)}, not true or false")
    if score is None:
        if passed is None:
            raise ValueError("there is no 'pass' or 'score'")
        score = float(passed)
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise ValueError(f"the score is {quoted(score)}, not a number from 0 to 1")
    return grade(float(score), threshold, passed, "" if reason is None else str(reason))
