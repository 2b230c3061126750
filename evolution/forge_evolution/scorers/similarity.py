"""Scorers that give credit for coming close."""

from collections import Counter
from typing import Any, Self

from pydantic import NonNegativeInt, model_validator
lazy import regex
lazy from rapidfuzz.distance import Levenshtein

from forge_evolution.scorers.normalization import code_units, normalize
from forge_evolution.scorers.scorer import PASS, Result, Share, Trial, Unscorable, failure, grade
from forge_evolution.scorers.text import TextComparison

MAX_CHARACTER_PAIRS = 10**10

# Chinese and Japanese are written without spaces, so each character is a token.
_TOKEN = r"(?V1)[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--\p{Han}--\p{Hiragana}--\p{Katakana}]+"


class EditDistance(TextComparison):
    utf16: bool = False
    max_distance: NonNegativeInt | None = None
    threshold: Share | None = None

    @model_validator(mode="after")
    def _have_one_limit(self) -> Self:
        if self.max_distance is not None and self.threshold is not None:
            raise ValueError("give 'max_distance' (edits) or 'threshold' (similarity), not both.")
        return self

    @property
    def is_graded(self) -> bool:
        return self.max_distance is None and self.threshold is None

    async def check(self, trial: Trial, expected: str) -> Result:

        output = normalize(trial.output, self.normalize)
        if self.utf16:
            output, expected = code_units(output), code_units(expected)
        longest = max(len(output), len(expected))
        limit = longest if self.max_distance is None else min(longest, self.max_distance)
        if longest * min(len(output), len(expected), limit) > MAX_CHARACTER_PAIRS:
            raise Unscorable(f"the texts make over {MAX_CHARACTER_PAIRS:,} pairs of characters to compare")
        distance = Levenshtein.distance(output, expected, score_cutoff=limit)
        if self.max_distance is None:
            return grade((longest - distance) / longest, self.threshold)
        return PASS if distance <= limit else failure(f"more than {limit} edits away")


class TokenF1(TextComparison):
    threshold: Share | None = None

    @property
    def is_graded(self) -> bool:
        return self.threshold is None

    def prepare(self, expected: Any) -> Counter[str]:
        if tokens := _tokens(super().prepare(expected)):
            return tokens
        raise ValueError("it holds no word")

    async def check(self, trial: Trial, expected: Counter[str]) -> Result:
        tokens = _tokens(normalize(trial.output, self.normalize))
        return grade(2 * (expected & tokens).total() / (tokens.total() + expected.total()), self.threshold)


def _tokens(text: str) -> Counter[str]:

    return Counter(token[0] for token in regex.finditer(_TOKEN, text))
