"""Column names: which spellings mean the same column."""

import re

from forge.protocol.mistakes import mistake, quoted

ID = "id"
MUST_PASS = "must_pass"
ASSERT = "assert"
RESERVED = (MUST_PASS, ASSERT)
MAX_COLUMNS = 1_000

# Taken for data, one of these would switch a check off without a word.
_NEARLY_RESERVED = {"mustpass": MUST_PASS, "asserts": ASSERT, "assertions": ASSERT}
# Not \w, which would cut a word at each combining mark.
_WORD = re.compile(r"[^\s!-/:-@\[-^`{-~\u200b\ufeff]+")


def aliases(column: str) -> tuple[str, ...]:
    """The names under which a template may use a column, its own first."""
    joined = "_".join(_WORD.findall(column)) or column
    return tuple(dict.fromkeys((column, joined, joined.lower())))


def column_key(name: str) -> str:
    """Equal for two names of one column."""
    return aliases(name.strip())[-1]


class Columns:
    """The columns met so far. The first spelling of each is the one that is kept."""

    def __init__(self) -> None:
        self.by_key: dict[str, str] = {}

    def admit(self, names: tuple[str, ...], where: str) -> tuple[str, ...]:
        """The kept spelling of each name in one header or record."""
        seen: dict[str, str] = {}
        for name in names:
            key = column_key(name)
            if not key:
                raise mistake(where, "a column has no name.", "Name it or delete it.")
            if key in seen:
                what = f"{quoted(seen[key])} and {quoted(name)} name the same column."
                raise mistake(where, what, "Rename or delete one of them.")
            if meant := _NEARLY_RESERVED.get(key):
                what = f"the column {quoted(name)} is too like the reserved column '{meant}'."
                raise mistake(where, what, f"Call it '{meant}', or something unlike that if it is plain data.")
            seen[key] = name
            self.by_key.setdefault(key, key if key in RESERVED else name.strip())
            if len(self.by_key) > MAX_COLUMNS:
                raise mistake(where, f"there are more than {MAX_COLUMNS:,} columns.", "Delete the unused ones.")
        return tuple(self.by_key[key] for key in seen)
