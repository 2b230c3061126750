"""YAML, built from the parser's events: no tag constructs an object, and `no` or `007` stays text."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import yaml

from forge.protocol.errors import ForgeError
from forge.protocol.json_values import MAX_DEPTH, TOO_DEEP
from forge.protocol.mistakes import mistake, pasted, place, quoted

# What aliases may add, in characters. Each value counts for `_VALUE_SIZE` more than its text.
MAX_ALIASED = 256_000_000
MAX_GROWTH = 1_000

_VALUE_SIZE = 32
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,30})\.[0-9]{1,30}([eE][-+]?[0-9]{1,2})?")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}


class Spelled(float):
    """A number such as 1.50, which is 1.5 as JSON and keeps its spelling as text."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number

    def __repr__(self) -> str:
        return self.spelling


class _Node(NamedTuple):
    value: Any
    size: int
    height: int


class Document:
    """Unless it is `typed`, every scalar is text."""

    def __init__(self, text: str, file: str, *, typed: bool = True, most_aliased: int = MAX_ALIASED) -> None:
        self._typed, self._most_aliased = typed, most_aliased
        self._events = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._text = text
        self._file = file
        self._anchors: dict[str, _Node] = {}
        self._room = min(most_aliased, MAX_GROWTH * len(text))
        self.line = 1

    def next(self) -> Any:
        try:
            event: Any = next(self._events)
        except yaml.MarkedYAMLError as error:
            self.line = error.problem_mark.line + 1 if error.problem_mark else self.line
            if "nesting depth" in str(error.problem):  # the parser has looked ahead, to a limit of its own
                self._check_depth(MAX_DEPTH + 1)
            cure = "Indent with spaces, and quote text that holds ': ' or starts with a symbol."
            # A key that is not seen as one shows on the line after it.
            cure = pasted(self._text, self.line) or pasted(self._text, self.line - 1) or cure
            raise self.mistake(f"this is not valid YAML: {error.problem}.", cure) from None
        except yaml.reader.ReaderError as error:
            self.line = self._text.encode().count(b"\n", 0, error.position) + 1
            raise self.mistake("there is a control character.", "Delete it.") from None
        self.line = event.start_mark.line + 1
        return event

    def mistake(self, what: str, cure: str) -> ForgeError:
        return mistake(place(self._file, self.line), what, cure)

    def open(self) -> Any:
        """The first event of the document's value, or None if there is no document."""
        self.next()
        return self.next() if isinstance(self.next(), yaml.DocumentStartEvent) else None

    def close(self) -> None:
        self.next()
        if not isinstance(self.next(), yaml.StreamEndEvent):
            raise self.mistake("a second document starts here.", "Delete the '---' and keep one list.")

    def value(self) -> Any:
        if (event := self.open()) is None:
            return None
        value = self.node(event).value
        self.close()
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := self.next(), yaml.CollectionEndEvent):
            yield event

    def node(self, event: Any, depth: int = 0) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(str(event.anchor))
            self._check_depth(depth + node.height)
            return node
        if event.tag not in _PLAIN_TAGS:
            raise self.mistake(f"the tag {quoted(event.tag)} is not supported.", "Delete it, or quote the text.")
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(_scalar(event) if self._typed else event.value, _VALUE_SIZE + len(event.value), 0)
        else:
            self._check_depth(depth + 1)
            node = self._list(depth + 1) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.mistake(f"{TOO_DEEP}.", "Flatten them.")

    def _alias(self, anchor: str) -> _Node:
        if (node := self._anchors.get(anchor)) is None:
            raise self.mistake(f"no finished anchor is called {quoted(anchor)}.", "Quote text that starts with '*'.")
        self._room -= node.size
        if self._room < 0:
            what = f"aliases grow the file more than {MAX_GROWTH:,} times, or past {self._most_aliased:,} characters."
            raise self.mistake(what, "Use fewer aliases.")
        return node

    def _list(self, depth: int) -> _Node:
        items = [self.node(event, depth) for event in self.children()]
        return _collection([item.value for item in items], items)

    def _mapping(self, depth: int) -> _Node:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        parts = []
        for key in self.children():
            if not isinstance(key, yaml.ScalarEvent):
                raise self.mistake("a key is not text.", "Quote text that starts with '{' or '['.")
            if key.value in own:
                raise self.mistake(
                    f"the key {quoted(key.value)} appears twice.", "Start each item of a list with '- '."
                )
            parts += [self.node(key, depth), node := self.node(self.next(), depth)]
            if key.value != "<<" or key.style:
                own[key.value] = node.value
                continue
            for source in reversed(node.value) if isinstance(node.value, list) else [node.value]:
                if not isinstance(source, dict):
                    raise self.mistake("'<<' merges something that is not a mapping.", "Point it at a mapping.")
                merged.update(source)
        return _collection(merged | own, parts)


def _collection(value: object, parts: list[_Node]) -> _Node:
    return _Node(value, _VALUE_SIZE + sum(p.size for p in parts), 1 + max((p.height for p in parts), default=0))


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.style or event.tag:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text) if str(float(text)) == text else Spelled(text)
    return _WORDS.get(text, text)


def parse_yaml(text: str, where: str) -> Any:
    return Document(text, where).value()
