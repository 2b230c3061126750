"""JavaScript's regular expressions, without flags, in the syntax of the `regex` scorer with `utf16` set."""

import re

from forge_evolution.promptfoo.gaps import Untranslatable
from forge_evolution.scorers.normalization import code_units

SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"

_NOT_SPACE = r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff"
_SETS = {r"\s": SPACE, r"\S": _NOT_SPACE + r"\u3001-\ufefe\uff00-\uffff"} | {f"\\{c}": f"\\{c}" for c in "dDwW"}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "b": "\b", "0": "\0"}
_MEANINGS = {".": r"[^\n\r\u2028\u2029]", "$": r"\Z", r"\s": f"[{SPACE}]", r"\S": f"[^{SPACE}]"}
_MEANINGS |= {same: same for same in ("^", "|", ")", r"\b", r"\B", r"\d", r"\D", r"\w", r"\W")}

_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\c[a-zA-Z]|\\0\d|\\?."
_PIECE = re.compile(
    r"(?P<set>\[(?:\\.|[^\]\\])*\])|(?P<group>\((?:\?(?:[:=!]|<[=!]|<[A-Za-z_]\w*>))?)"
    rf"|(?P<repeat>(?:[*+?]|\{{\d+(?:,\d*)?\}})\??)|{_CHARACTER}",
    re.DOTALL | re.ASCII,
)
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL | re.ASCII)


def translate(pattern: str) -> str:
    parts = ["(?a)"]
    repeatable = False
    for piece in _PIECE.finditer(code_units(pattern)):
        text = piece[0]
        if text == "[" or (piece["repeat"] and not repeatable):
            # Such as (?i) and a++, which Python would accept.
            raise Untranslatable("regex", "The pattern is not valid in JavaScript, or it sets flags.")
        if piece["set"]:
            parts.append(_set(text[1:-1]))
        else:
            parts.append(piece["group"] or piece["repeat"] or _MEANINGS.get(text) or _literal(text))
        repeatable = not (piece["group"] or piece["repeat"] or text in ("^", "$", "|", r"\b", r"\B"))
    return "".join(parts)


def _set(inside: str) -> str:
    negated, inside = inside.startswith("^"), inside.removeprefix("^")
    if not inside:
        return r"[\x00-\uffff]" if negated else r"[^\x00-\uffff]"
    parts = []
    for first, last in _RANGE.findall(inside):
        dash = r"\-" if first in _SETS or last in _SETS else "-"
        parts.append(dash.join(_SETS.get(end) or _literal(end) for end in (first, last) if end))
    # The `regex` package reads some negated sets, such as [^\d\D], as matching everything.
    if negated and re.search(r"\\[DW]", inside):
        return rf"(?:(?![{''.join(parts)}])[\x00-\uffff])"
    return f"[{'^' * negated}{''.join(parts)}]"


def _literal(text: str) -> str:
    if re.fullmatch(r"\\([1-9kc]|0\d|)", text):
        raise Untranslatable("regex", "The pattern has a back-reference, or an escape that Forge reads differently.")
    if len(text) > 2:
        text = chr(ord(text[2]) % 32 if text[1] == "c" else int(text[2:], 16))
    elif len(text) == 2:
        text = _CONTROLS.get(text[1], text[1])
    if not text.isprintable():
        return f"\\u{ord(text):04x}"
    return f"\\{text}" if text in r"\.^$*+?{}[]()|-" else text
