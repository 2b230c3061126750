"""Sends a ticket to a queue by the keyword rules in workflows/routing.toml."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

RULES_FILE = Path("workflows/routing.toml")


class Rule(NamedTuple):
    queue: str
    pattern: re.Pattern[str]


def route(case: dict[str, str]) -> str:
    """The queue of the first rule with a keyword that starts a word of the ticket, else the default."""
    rules, default = _load()
    return next((rule.queue for rule in rules if rule.pattern.search(case["text"])), default)


@cache
def _load() -> tuple[list[Rule], str]:
    try:
        document = tomllib.loads(RULES_FILE.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{RULES_FILE}: {error}. Correct the TOML at that place.") from None
    if unknown := document.keys() - {"default", "rules"}:
        raise ValueError(f"{RULES_FILE}: unknown key '{min(unknown)}'. Use only 'default' and [[rules]].")
    default, rules = document.get("default"), document.get("rules", [])
    if not _is_text(default):
        raise ValueError(f"{RULES_FILE}: 'default' must name a queue above the first rule, as in default = \"error\".")
    if not isinstance(rules, list):
        raise ValueError(f"{RULES_FILE}: start each rule with [[rules]], in double brackets.")
    return [_parse(rule, f"{RULES_FILE}: rule {number}") for number, rule in enumerate(rules, 1)], str(default)


def _parse(rule: object, place: str) -> Rule:
    if not isinstance(rule, dict):
        raise ValueError(f"{place}: start each rule with [[rules]], then give its 'queue' and 'keywords'.")
    if unknown := rule.keys() - {"queue", "keywords"}:
        raise ValueError(f"{place}: unknown key '{min(unknown)}'. Use only 'queue' and 'keywords'.")
    if not _is_text(rule.get("queue")):
        raise ValueError(f"{place}: 'queue' must name a queue, as in queue = \"payment\".")
    keywords = rule.get("keywords")
    if not (isinstance(keywords, list) and keywords and all(map(_is_text, keywords))):
        raise ValueError(f'{place}: \'keywords\' must list words or phrases, as in keywords = ["refund", "late fee"].')
    alternatives = "|".join(map(re.escape, keywords))
    return Rule(rule["queue"], re.compile(rf"(?<!\w)(?:{alternatives})", re.IGNORECASE))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
