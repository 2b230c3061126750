"""The regex scorer. It uses the `regex` package because `re` cannot be stopped."""

from functools import lru_cache
from typing import Any

import regex

from forge_evolution.scorers.normalization import code_units, normalize
from forge_evolution.scorers.scorer import FAIL, PASS, Result, Trial, Unscorable
from forge_evolution.scorers.text import TextComparison, as_text

MAX_SECONDS = 1.0
MAX_UNROLLED = 100_000

_LITERAL = r"\\.|\[(?:\\.|[^\]\\])++\]"
_PIECE = rf"(?s){_LITERAL}|\{{(\d+)(?:,\d*)?\}}|."


class Regex(TextComparison):
    utf16: bool = False

    def prepare(self, expected: Any) -> regex.Pattern[str]:
        pattern = as_text(expected)
        return _compile(code_units(pattern) if self.utf16 else pattern, "case" in self.normalize)

    async def check(self, trial: Trial, expected: regex.Pattern[str]) -> Result:
        # A pattern cannot be normalised (\D is not \d), so case is a flag and the rest changes the output alone.
        output = normalize(trial.output, [step for step in self.normalize if step != "case"])
        if self.utf16:
            output = code_units(output)
        try:
            return PASS if expected.search(output, timeout=MAX_SECONDS) else FAIL
        except TimeoutError, MemoryError:
            raise Unscorable("the pattern ran out of time or memory") from None


@lru_cache(maxsize=1024)
def _compile(pattern: str, ignore_case: bool) -> regex.Pattern[str]:
    if not pattern:
        raise ValueError("an empty pattern matches everything")
    if max(_unrolled_size(pattern), _unrolled_size(_without_filler(pattern))) > MAX_UNROLLED:
        raise ValueError(f"its counted repeats come to more than {MAX_UNROLLED:,} characters")
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from None


def _without_filler(pattern: str) -> str:
    """Comments, flags and a verbose pattern's spaces may stand between a repeat and what it repeats."""
    filler = r"\(\?#(?:\\.|[^)\\])*+\)?|\(\?[\w-]*+\)" + (r"|\s|#[^\n]*" * bool(regex.search(r"\(\?\w*x", pattern)))
    return regex.sub(rf"(?s)({_LITERAL})|{filler}", r"\1", pattern)


def _unrolled_size(pattern: str) -> int:
    """Compiling writes x{n} out n + 1 times and x+ twice, with no time limit."""
    groups, last = [0], 0
    for piece in regex.finditer(_PIECE, pattern):
        if piece[0] == "(":
            groups.append(0)
            continue
        if piece[1]:
            last *= int(piece[1].lstrip("0")[:10] or 0)
        elif piece[0] != "+":
            last = groups.pop() if piece[0] == ")" and len(groups) > 1 else 1
        groups[-1] += last
    return sum(groups)
