"""A target has one prompt and one model, where promptfoo compares several."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Protocol

from forge.protocol.mistakes import mistake, quoted
from forge.protocol.text import clipped


class Named(Protocol):
    @property
    def names(self) -> Sequence[str]: ...


def choose[Option: Named](options: Sequence[Option], wanted: str | None, noun: str, file: str) -> Option:
    if not options:
        raise mistake(file, f"there are no {noun}s.", f"Add one under '{noun}s'.")
    numbered = list(enumerate(options, 1))
    fitting = [option for number, option in numbered if wanted in (None, str(number), *option.names)]
    if len(fitting) == 1:
        return fitting[0]
    menu = "; ".join(f"{number} is {clipped(option.names[0], 60)}" for number, option in numbered)
    what = f"there are {len(options)} {noun}s, and a target has one."
    if wanted is not None:
        what = f"--{noun} {quoted(wanted)} fits {len(fitting) or 'none'} of its {noun}s."
    raise mistake(file, what, f"Choose with --{noun} NUMBER: {menu}. Import again with --name for another.")


def is_among(option: Named, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for name in option.names for pattern in patterns)
