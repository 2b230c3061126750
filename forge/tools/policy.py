"""Prefix rules over every command of a script. The strictest verdict wins, and none lifts the sandbox."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from forge.tools.script import SHELLS, WRAPPERS, Script, Words, program
from forge.workspace.tool_settings import Rule, Verdict

_STRICTNESS: dict[Verdict | None, int] = {"allow": 0, None: 1, "prompt": 2, "forbidden": 3}
_RUNS_ANYTHING = re.compile(r"(python|pypy|node|perl|ruby|php|lua)[\d.]*|eval|source|\.")


class Match(NamedTuple):
    command: Words
    prefix: tuple[str, ...]
    decision: Verdict
    justification: str | None

    def to_json(self) -> dict[str, Any]:
        why = {"justification": self.justification} if self.justification else {}
        return {"prefixRuleMatch": {"matchedPrefix": list(self.prefix), "decision": self.decision, **why}}

    def reason(self) -> str:
        return f"the rule for `{shlex.join(self.prefix)}`{f': {self.justification}' if self.justification else ''}"


class Judgement(NamedTuple):
    decision: Verdict | None
    """None: no rule settles it, and the script runs in the sandbox."""
    matches: list[Match]
    asked: tuple[tuple[str, ...], ...]
    """The commands that are not allowed outright, if an approved prefix could vouch for the script."""

    def reason(self) -> str:
        return "; ".join(dict.fromkeys(one.reason() for one in self.matches if one.decision == self.decision))

    def to_json(self) -> dict[str, Any]:
        decision = {"decision": self.decision} if self.decision else {}
        return {"matchedRules": [one.to_json() for one in self.matches], **decision}


def judge(script: Script, rules: Sequence[Rule], *, ask_by_default: bool = False) -> Judgement:
    matches: list[Match] = []
    verdicts: list[Verdict | None] = []
    asked = []
    for words in script.commands:
        found = [one for one in _matches(words, rules) if script.plain or one.decision != "allow"]
        verdicts.append(verdict := max((one.decision for one in found), key=_STRICTNESS.__getitem__, default=None))
        matches += found
        if verdict == "prompt" or (verdict is None and ask_by_default):
            asked.append(tuple(map(str, words)))
    indirect = [one for words in script.implied for one in _matches(words, rules) if one.decision != "allow"]
    verdicts += [one.decision for one in indirect]
    decision = max(verdicts, key=_STRICTNESS.__getitem__, default=None)
    return Judgement(decision, [*matches, *indirect], tuple(asked) if script.plain and not indirect else ())


def lasting_prefix(judgement: Judgement, wished: Sequence[str] | None) -> tuple[str, ...] | None:
    """What a person may approve for later commands too. Never one that could run anything at all."""
    prompts = (one.prefix for one in judgement.matches if one.decision == "prompt")
    prefix = tuple(wished or next(prompts, ()))
    if not prefix or not judgement.asked or any(command[: len(prefix)] != prefix for command in judgement.asked):
        return None
    name = program(prefix) or ""
    too_wide = name in SHELLS | WRAPPERS or _RUNS_ANYTHING.fullmatch(name) or (name == "git" and len(prefix) == 1)
    return None if too_wide else prefix


def _matches(words: Words, rules: Sequence[Rule]) -> list[Match]:
    found = [
        Match(words, tuple(map(str, words[: len(rule.pattern)])), rule.decision, rule.justification)
        for rule in rules
        if rule.matches(words)
    ]
    if None in words:
        known = words[: words.index(None)]
        found += [
            Match(words, tuple(one[0] for one in rule.choices()), "prompt", "it may apply once the script runs")
            for rule in rules
            if rule.decision != "allow"
            and len(known) < len(rule.pattern)
            and rule.matches([*known, *(one[0] for one in rule.choices()[len(known) :])])
        ]
    # A workspace's own rule replaces the default, but an allowance counts only for literal words.
    settled = any(one.decision != "allow" or None not in words for one in found)
    return found if settled else _default(words)


def _default(words: Words) -> list[Match]:
    name = program(words)
    if name in ("sudo", "doas", "su"):
        return [Match(words, (name,), "forbidden", "tools never change user")]
    if name == "rm":
        flags = [word[:3] if word.startswith("--") else word for word in words if word and word.startswith("-")]
        if "f" in (letters := "".join(flags).lower()) and "r" in letters:
            prefix = tuple(takewhile(lambda word: word.startswith("-"), map(str, words[1:])))
            return [Match(words, (str(words[0]), *prefix), "prompt", "it deletes whole folders")]
    if name == "git" and (words[1:2] == ("clean",) or (words[1:2] == ("reset",) and "--hard" in words)):
        return [Match(words, (str(words[0]), str(words[1])), "prompt", "it discards uncommitted work")]
    return []
