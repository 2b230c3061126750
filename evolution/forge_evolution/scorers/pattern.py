"""The regex scorer. It uses the `regex` package because `re` cannot be stopped."""

from functools import lru_cache
from typing import Any

import regex

from forge_evolution.scorers.normalization import normalize
from forge_evolution.scorers.scorer import FAIL, PASS, Result, Trial, Unscorable
from forge_evolution.scorers.text import TextComparison, as_text

MAX_SECONDS = 1.0


class Regex(TextComparison):
    def prepare(self, expected: Any) -> "regex.Pattern[str]":
        return _compile(as_text(expected), "case" in self.normalize)

    async def check(self, trial: Trial, expected: "regex.Pattern[str]") -> Result:
        # A pattern cannot be normalised (\D is not \d), so case is a flag and the rest changes the output alone.
        output = normalize(trial.output, [step for step in self.normalize if step != "case"])
        try:
            return PASS if expected.search(output, timeout=MAX_SECONDS) else FAIL
        except (TimeoutError, MemoryError):
            raise Unscorable("the pattern ran out of time or memory") from None


@lru_cache(maxsize=1024)
def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    if not pattern:
        raise ValueError("an empty pattern matches everything")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
