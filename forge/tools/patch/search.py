"""Finds runs of lines in a file, ever more loosely, in time linear in the file and the patch together."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate

from forge.tools.disk import invalid

MAX_INDEXED_LINES = 2_000_000

type Run = tuple[str, ...]

_PLAIN = {
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    0xFEFF: "",  # a model may copy the byte order mark along with line 1
}
_TIERS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: (line if line.isascii() else line.translate(_PLAIN)).strip(),
)
_ENDING = re.compile(rb"\r\n?|\n")


def first_ending(data: bytes) -> bytes:
    return found[0] if (found := _ENDING.search(data)) else b"\n"


def line_end(data: bytes, start: int) -> int:
    found = _ENDING.search(data, start)
    assert found
    return found.end()


class Search:
    """Positions are the byte offsets at which lines start. Every line of `data` has an ending."""

    def __init__(self, data: bytes, name: str, runs: Iterable[Run]) -> None:
        """`runs` is all that `find` may be asked for."""
        self._data, self._name, self._runs = data, name, runs
        self._ending = _only_ending(data)
        self._starts: list[int] = []
        self._lines: list[str] = []
        self._tiers: list[_Tier] = []

    def find(self, run: Run, cursor: int, *, at_end: bool = False) -> int | None:
        """The earliest match from `cursor` on, in the strictest tier that has one."""
        # A plain search that succeeds reads only as far as the cursor will move. One that fails reads the whole
        # file, so the first failure is the last.
        if not self._starts:
            if (found := self._find_exact(run, cursor, at_end)) is not None:
                return found
            self._split()
        line = bisect_left(self._starts, cursor)
        for number, key in enumerate(_TIERS):
            if number == len(self._tiers):
                self._tiers.append(_Tier(self._lines, self._runs, key))
            if (found := self._tiers[number].find(run, line, at_end)) is not None:
                return self._starts[found]
        return None

    def _find_exact(self, run: Run, cursor: int, at_end: bool) -> int | None:
        if not (ending := self._ending):
            return None
        wanted = ending.join(line.encode() for line in run) + ending
        start = max(cursor, len(self._data) - len(wanted)) if at_end else cursor
        if start == 0 and self._data.startswith(wanted):
            return 0
        found = self._data.find(b"\n" + wanted, max(start - 1, 0))
        return found + 1 if found >= 0 else None

    def _split(self) -> None:
        if max(self._data.count(b"\n"), self._data.count(b"\r")) > MAX_INDEXED_LINES:
            message = f"{self._name} has more than {MAX_INDEXED_LINES:,} lines, so chunks must match it exactly."
            raise invalid(message, "Copy the lines from the file, or use Edit.")
        lines = self._data.splitlines(keepends=True)
        self._starts = list(accumulate(map(len, lines), initial=0))
        self._lines = [line.decode().rstrip("\r\n") for line in lines]
        self._runs = set(self._runs)


def _only_ending(data: bytes) -> bytes | None:
    if b"\r" not in data:
        return b"\n"
    return b"\r\n" if data.count(b"\r") == data.count(b"\n") == data.count(b"\r\n") else None


class _Tier:
    """The file as a string with one character for each line, equal where the tier holds lines to be equal."""

    def __init__(self, lines: list[str], runs: Iterable[Run], key: Callable[[str], str]) -> None:
        letters: dict[str, str] = {}
        self._words = {
            run: "".join(letters.setdefault(key(line), chr(len(letters) + 1)) for line in run) for run in runs
        }
        self._text = "".join([letters.get(line, "\0") for line in map(key, lines)])
        self._latest = _latest_starts(self._text, set(self._words.values()))

    def find(self, run: Run, line: int, at_end: bool) -> int | None:
        word = self._words[run]
        if (latest := self._latest[word]) < line:
            return None
        if at_end:
            return latest if latest + len(word) == len(self._text) else None
        return self._text.find(word, line)


def _latest_starts(text: str, words: set[str]) -> dict[str, int]:
    """Where each word last occurs, or a negative number. One pass for all of them (Aho-Corasick)."""
    children: list[dict[str, int]] = [{}]
    nodes = {}
    for word in words:
        node = 0
        for letter in word:
            if (node := children[node].setdefault(letter, len(children))) == len(children):
                children.append({})
        nodes[word] = node
    suffix = [0] * len(children)

    def step(node: int, letter: str) -> int:
        while node and letter not in children[node]:
            node = suffix[node]
        return children[node].get(letter, 0)

    by_depth = list(children[0].values())
    for node in by_depth:
        for letter, child in children[node].items():
            suffix[child] = step(suffix[node], letter)
            by_depth.append(child)
    ends, node = [0] * len(children), 0
    for end, letter in enumerate(text, 1):
        node = 0 if letter == "\0" else step(node, letter)
        ends[node] = end
    for node in reversed(by_depth):
        ends[suffix[node]] = max(ends[suffix[node]], ends[node])
    return {word: ends[node] - len(word) for word, node in nodes.items()}
