"""Reads JUnit XML, which the code under test could have written."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from xml.parsers import expat

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
MAX_BYTES = 32 * 2**20
MAX_TESTS = 200_000
# The parser keeps each open element, each name and a tag's attributes, at up to fifty times their size.
MAX_DEPTH, MAX_NAMES, MAX_TAG = 100, 10_000, 4 * 2**20

_BY_ELEMENT = {"failure": FAILED, "error": FAILED, "skipped": SKIPPED}
# GoogleTest, CTest and Bazel say so in an attribute, with no element.
_BY_ATTRIBUTE = dict.fromkeys(("notrun", "disabled", "skipped", "suppressed"), SKIPPED) | dict.fromkeys(
    ("fail", "failed", "error"), FAILED
)


class Outcome(NamedTuple):
    status: str
    message: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.message}" if self.message else self.status


def read_reports(reports: Iterable[bytes]) -> dict[str, Outcome]:
    """By `classname::name`. A repeated name is numbered, so that a pass cannot cover for its namesake.

    Raises ValueError for anything but plain XML.
    """
    outcomes: dict[str, Outcome] = {}
    seen: Counter[str] = Counter()
    open_tests: list[str] = []
    names: dict[str, str] = {}
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH or len(names) > MAX_NAMES:
            raise ValueError(f"it has over {MAX_DEPTH} levels, or {MAX_NAMES:,} kinds of element and attribute")
        if tag == "testcase":
            test = name = "::".join(filter(None, (attributes.get("classname"), attributes.get("name")))).strip()
            while test in outcomes:
                seen[name] += 1
                test = f"{name} #{seen[name] + 1}"
            if len(outcomes) == MAX_TESTS:
                raise ValueError(f"it has over {MAX_TESTS:,} tests")
            said = (_BY_ATTRIBUTE.get(attributes.get(key, "").lower()) for key in ("status", "result"))
            outcomes[test] = Outcome(next(filter(None, said), PASSED))
            open_tests.append(test)
        elif tag in _BY_ELEMENT and open_tests and outcomes[open_tests[-1]].status != FAILED:
            outcomes[open_tests[-1]] = Outcome(_BY_ELEMENT[tag], attributes.get("message", "")[:1000])

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        if tag == "testcase":
            open_tests.pop()

    def refuse(*_: object) -> None:
        # Entities are declared only there, so none can expand or name a file.
        raise ValueError("it has a DOCTYPE")

    for report in reports:
        parser = expat.ParserCreate(intern=names)
        parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = start, end, refuse
        try:
            for offset in range(0, len(report), MAX_TAG):
                parser.Parse(report[offset : offset + MAX_TAG], False)
                if parser.CurrentByteIndex < offset:
                    raise ValueError(f"it has a tag of over {MAX_TAG >> 20} MiB")
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"it is not XML: {error}") from None
    return outcomes
