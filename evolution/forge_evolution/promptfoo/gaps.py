"""What an import cannot carry over."""

from collections.abc import Collection, Iterable

from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record
from forge.protocol.text import counted, visible

_PLACES_SHOWN = 3


class Untranslatable(Exception):
    """`kind` is the word by which the user accepts the loss."""

    def __init__(self, kind: str, why: str) -> None:
        super().__init__(why)
        self.kind, self.why = kind, why


class Gap(Record):
    kind: str
    what: str
    """What differs, and what Forge does in its place."""
    places: list[str]

    def __str__(self) -> str:
        more = len(self.places) - _PLACES_SHOWN
        shown = "; ".join(self.places[:_PLACES_SHOWN])
        return f"[{self.kind}] {self.what} At {shown}{f' and {more:,} more' if more > 0 else ''}."


class Findings:
    """A gap can change whether a case passes, so it needs the user's consent. A note is only told."""

    def __init__(self) -> None:
        self._gaps: dict[tuple[str, str], dict[str, None]] = {}
        self._notes: dict[str, None] = {}
        self._ignored: set[str] = set()

    def gap(self, kind: str, place: str, what: str) -> None:
        self._gaps.setdefault((kind, what), {})[place] = None

    def unknown(self, keys: Iterable[str], place: str) -> None:
        for key in sorted(keys):
            self.gap(key, place, f"Forge has nothing like '{key}', and runs without it.")

    def note(self, text: str) -> None:
        self._notes[text] = None

    def ignore(self, keys: Iterable[str], section: str = "") -> None:
        self._ignored.update(f"{section}.{key}" if section else key for key in keys)

    @property
    def notes(self) -> list[str]:
        ignored = f"Not carried over, as they decide no case: {', '.join(sorted(self._ignored))}."
        return [*self._notes, *([ignored] if self._ignored else [])]

    @property
    def gaps(self) -> list[Gap]:
        return [Gap(kind=kind, what=what, places=[*places]) for (kind, what), places in self._gaps.items()]

    def require(self, accepted: Collection[str], file: str) -> None:
        if open_gaps := [gap for gap in self.gaps if gap.kind not in accepted]:
            kinds = dict.fromkeys(gap.kind for gap in self.gaps)
            raise ForgeError(
                Code.VALIDATION,
                f"{file}: {counted(len(open_gaps), 'thing')} cannot be carried over, so nothing was written.",
                hint=f"Cases may pass more easily in Forge. To import anyway: --accept {visible(','.join(kinds))}",
                details={"gaps": [gap.to_json() for gap in open_gaps]},
            )

    def listing(self, file: str) -> str:
        lines = [f"What was not carried over from {file}."]
        for gap in self.gaps:
            lines += ["", f"[{gap.kind}] {gap.what}", *(f"  {place}" for place in gap.places)]
        return "".join(f"{visible(line)}\n" for line in lines)
