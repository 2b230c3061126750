"""The numeric scorer. Arithmetic is exact, so 0.1 is within 0.1 of 0.2."""

import re
from collections import deque
from fractions import Fraction
from typing import Any, Literal

from pydantic import NonNegativeFloat

from forge.protocol.mistakes import quoted
from forge_evolution.scorers.scorer import PASS, Comparison, Result, Trial, Unscorable, failure
from forge_evolution.scorers.text import as_text

MAX_DIGITS = 400

_NUMBER = re.compile(
    r"""
    (?<![A-Za-z0-9])
    (?P<minus>(?<![)%-])[-\u2212\u2013])? (?:\\?[$€£¥₹])?
    (?P<digits> (?:[1-9][0-9]{0,2}(?:,[0-9]{3}(?![0-9]))++ | [0-9]++) (?:\.[0-9]++)? | (?<!\.)\.[0-9]++ )
    (?: [eE](?P<exponent>[-+]?[0-9]++) | /(?P<divisor>[1-9][0-9]*+)(?![.,][0-9]) )?
    """,
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?[0-9]++)\}\{([0-9]++)\}")
# GSM8K's mark, as opposed to a Markdown heading such as "#### 2. Add them".
_MARKED = re.compile(r"\\boxed\{|####(?=[ \t]*+[-$]{0,2}[0-9][0-9,./]*+[ \t]*+$)", re.MULTILINE)


class Numeric(Comparison):
    tolerance: NonNegativeFloat = 0
    relative_tolerance: NonNegativeFloat = 0
    find: Literal["last", "first", "whole"] = "last"

    def prepare(self, expected: Any) -> Fraction:
        text = as_text(expected).rpartition("####")[2]
        number = _NUMBER.search(text)
        if number is None or any(map(str.isdigit, text[: number.start()] + text[number.end() :])):
            raise ValueError("it is not one number. Write it like 1234.5, or end a worked answer with '#### 1234.5'")
        try:
            return _value(number)
        except Unscorable as error:
            raise ValueError(str(error)) from None

    async def check(self, trial: Trial, expected: Fraction) -> Result:
        number = self._find(_LATEX_FRACTION.sub(r"\1/\2", trial.output.replace("{,}", ",")))
        if number is None:
            return failure("the output is not a number" if self.find == "whole" else "the output holds no number")
        allowed = max(Fraction(str(self.tolerance)), Fraction(str(self.relative_tolerance)) * abs(expected))
        return PASS if abs(_value(number) - expected) <= allowed else failure(f"read {quoted(number[0])} as the answer")

    def _find(self, output: str) -> re.Match[str] | None:
        if self.find == "whole":
            return _NUMBER.fullmatch(output.strip())
        if self.find == "first":
            return _NUMBER.search(output)
        if marks := deque(_MARKED.finditer(output), maxlen=1):
            return _NUMBER.search(output, marks[0].end())
        numbers = deque(_NUMBER.finditer(output), maxlen=1)
        return numbers[0] if numbers else None


def _value(number: re.Match[str]) -> Fraction:
    if sum(map(str.isdigit, number[0])) > MAX_DIGITS or abs(exponent := int(number["exponent"] or 0)) > MAX_DIGITS:
        raise Unscorable(f"the number has more than {MAX_DIGITS} digits")
    size = Fraction(number["digits"].replace(",", "")) * Fraction(10) ** exponent / int(number["divisor"] or 1)
    return -size if number["minus"] else size
