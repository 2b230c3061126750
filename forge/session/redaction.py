"""Keeps secrets out of what is stored, also when one arrives in pieces."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

lazy import regex

MARK = "[redacted by Forge]"
MAX_DEPTH = 64

_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|PAT)(_|$)", re.I)
_SHORTEST = 8
_LONGEST = 2**15
# No pattern matches more characters than that. None looks around itself, so a match means the same in a piece
# of a stream as in the whole.
_PATTERNS = (
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{40,400}",
    r"sk-[A-Za-z0-9]{32,400}",
    r"sk_live_[A-Za-z0-9]{20,400}",
    r"rk_live_[A-Za-z0-9]{20,400}",
    r"gh[pousr]_[A-Za-z0-9]{36,400}",
    r"github_pat_[A-Za-z0-9_]{40,400}",
    r"glpat-[A-Za-z0-9_-]{20,400}",
    r"hf_[A-Za-z0-9]{34,400}",
    r"npm_[A-Za-z0-9]{36,400}",
    r"pypi-AgE[A-Za-z0-9_-]{50,800}",
    r"xox[abprs]-[A-Za-z0-9-]{20,400}",
    r"AKIA[A-Z2-7]{16}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"eyJ[A-Za-z0-9_-]{10,800}+\.eyJ[A-Za-z0-9_-]{10,8000}+\.[A-Za-z0-9_-]{20,2000}",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[A-Za-z0-9+/=\s\\:,]|-[A-Za-z0-9]){40,16000}+",
    r"://(?P<user>[^\s/:@\"\\]{0,100}+):(?P<password>[^\s/@\"\\]{8,200}+)@",
)


def environment_secrets(environment: Mapping[str, str], named: Iterable[str] = ()) -> set[str]:
    """The values of the `named` variables, and of those whose names give them away."""
    names = (*named, *filter(_SECRET_NAME.search, environment))
    return set(filter(is_distinctive, (environment.get(name, "").strip() for name in names)))


def is_distinctive(value: str) -> bool:
    """Not short, a plain word, a path or a placeholder. Hiding `postgres` everywhere would stop an agent's work."""
    ordinary = r"[a-z_]{0,15}|[~/][\w./-]*[./][a-z_.-]+|[$<{%].*[>})]|\$[A-Z_]+"
    return len(value) >= _SHORTEST and not re.fullmatch(ordinary, value)


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: frozenset[str] = frozenset()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        # Tool arguments and some results are JSON text, in which a secret may be escaped.
        for one in filter(None, secrets):
            self._secrets |= {one, json.dumps(one)[1:-1], json.dumps(one, ensure_ascii=False)[1:-1]}

    def text(self, text: str) -> str:
        """Also makes it valid Unicode."""
        if not text.isascii():
            text = text.encode(errors="replace").decode()
        return _whole(self._secrets).sub(self._replacement, text)

    def value(self, value: Any, depth: int = 0) -> Any:
        """Any value, as JSON that every reader can parse."""
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if depth >= MAX_DEPTH:
            return "[nested too deeply]"
        if isinstance(value, Mapping):
            return {self.text(str(key)): self.value(one, depth + 1) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(one, depth + 1) for one in value]
        return self.text(str(value))

    def settled(self, text: str) -> int:
        """How much of a stream's `text` is safe to judge now. The rest could still become a secret."""
        longest = max([_LONGEST, *map(len, self._secrets)])
        if not (found := _unfinished(self._secrets).search(text, max(0, len(text) - longest), partial=True)):
            return len(text)
        end = found.start()
        matches = _whole(self._secrets).finditer(text) if end < len(text) else ()
        return next((one.start() for one in matches if one.start() < end < one.end()), end)

    def _replacement(self, found: re.Match[str]) -> str:
        if (password := found["password"]) is None:
            return MARK
        # A token often stands in the user's place.
        return f"://{self.text(found['user'])}:{MARK if is_distinctive(password) else self.text(password)}@"


@lru_cache(32)
def _whole(secrets: frozenset[str]) -> re.Pattern[str]:
    """Each choice starts with a literal, which lets `re` skip to the places where one could begin."""
    return re.compile("|".join([*map(re.escape, sorted(secrets, key=len, reverse=True)), *_PATTERNS]))


@lru_cache(32)
def _unfinished(secrets: frozenset[str]) -> regex.Pattern[str]:
    """Nothing matches its last character, so it finds only matches that run into the end of the text."""
    return regex.compile(rf"(?:{_whole(secrets).pattern})\Z[\s\S]")
