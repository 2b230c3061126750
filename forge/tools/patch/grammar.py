"""From a patch's text to its sections. No I/O."""

from typing import NamedTuple

from forge.protocol.errors import ForgeError
from forge.tools.disk import encoded, invalid, too_large

MAX_BYTES = 16 << 20
MAX_LINES = 500_000

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_ADD, _DELETE, _UPDATE, _MOVE = "*** Add File:", "*** Delete File:", "*** Update File:", "*** Move to:"
_HEADERS = (_ADD, _DELETE, _UPDATE)
_HEREDOCS = ("<<EOF", "<<'EOF'", '<<"EOF"')


class Chunk(NamedTuple):
    anchor: str | None
    lines: tuple[str, ...]
    """Each starts with ' ', '-' or '+'."""
    at_end: bool = False

    @property
    def old(self) -> tuple[str, ...]:
        return tuple(line[1:] for line in self.lines if line[0] != "+")


class Add(NamedTuple):
    path: str
    text: str


class Delete(NamedTuple):
    path: str


class Update(NamedTuple):
    path: str
    move_to: str | None
    chunks: tuple[Chunk, ...]


type Section = Add | Delete | Update


def is_patch(text: str) -> bool:
    try:
        return _BEGIN in text and bool(parse(text))
    except ForgeError:
        return False


def parse(text: str) -> list[Section]:
    if len(text) > MAX_BYTES or len(encoded(text, "The patch")) > MAX_BYTES:
        raise too_large("The patch", MAX_BYTES, "Split it.")
    if (text := text.strip()).count("\n") >= MAX_LINES:
        raise invalid(f"The patch has more than {MAX_LINES:,} lines.", "Split it.")
    lines = text.replace("\r\n", "\n").split("\n")
    if len(lines) >= 4 and lines[0] in _HEREDOCS and lines[-1].endswith("EOF"):
        lines = lines[1:-1]
    if lines[0].strip() != _BEGIN:
        raise invalid(f"The first line of a patch must be '{_BEGIN}'.")
    if lines[-1].strip() != _END:
        raise invalid(f"The last line of a patch must be '{_END}'.")
    return _Reader(lines).sections()


class _Reader:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.at = 1
        self.last = len(lines) - 1
        self.lines[-1] = _END  # without its padding, it ends every kind of body

    @property
    def line(self) -> str:
        return self.lines[self.at]

    def sections(self) -> list[Section]:
        sections: list[Section] = []
        while self.at < self.last:
            header = self.line.strip()
            if header.startswith(_ADD):
                path = self._path(_ADD)
                sections.append(Add(path, "".join(f"{line[1:]}\n" for line in self._run(("+",)))))
            elif header.startswith(_DELETE):
                sections.append(Delete(self._path(_DELETE)))
            elif header.startswith(_UPDATE):
                sections.append(self._update())
            elif sections and isinstance(sections[-1], Add):
                raise self._wrong("is neither a header nor added", "Start every line of a new file with '+'.")
            else:
                raise self._wrong("is not a header", f"Use '{_ADD} PATH', '{_DELETE} PATH' or '{_UPDATE} PATH'.")
        if not sections:
            raise invalid("The patch has no sections.", "Add, update or delete at least one file.")
        return sections

    def _update(self) -> Update:
        path = self._path(_UPDATE)
        move_to = self._path(_MOVE) if self.line.startswith(_MOVE) else None
        chunks: list[Chunk] = []
        while True:
            while not self.line:
                self.at += 1
            # Before the first chunk a leading space can only be context, since an update needs one.
            if self.at == self.last or (self.line.strip() if chunks else self.line).startswith(_HEADERS):
                break
            chunks.append(self._chunk(first=not chunks))
        if not chunks:
            hint = "To move a file unchanged, give one of its lines as context." if move_to else None
            raise invalid(f"The patch's update of {path} has no chunk.", hint)
        return Update(path, move_to, tuple(chunks))

    def _chunk(self, *, first: bool) -> Chunk:
        anchor, opened = None, self.line.rstrip() == "@@" or self.line.startswith("@@ ")
        if opened:
            anchor = self.line[3:] if self.line[3:].strip() else None
            self.at += 1
        lines = tuple(line or " " for line in self._run(("", " ", "-", "+"))) if opened or first else ()
        if not lines:
            if opened and self.line.startswith(("@@", "***")):
                self.at -= 1
                raise self._wrong("opens a chunk that has no lines", "Use one '@@' line for each chunk.")
            raise self._wrong("fits no chunk", "Open a chunk with '@@', and start its lines with ' ', '-' or '+'.")
        if at_end := self.line.rstrip() == _END_OF_FILE:
            self.at += 1
        return Chunk(anchor, lines, at_end)

    def _run(self, marks: tuple[str, ...]) -> list[str]:
        start = end = self.at
        while self.lines[end][:1] in marks:
            end += 1
        self.at = end
        return self.lines[start:end]

    def _path(self, marker: str) -> str:
        if not (path := self.line.strip().removeprefix(marker).strip()):
            raise self._wrong("names no file", "Put the path after the colon.")
        self.at += 1
        return path

    def _wrong(self, problem: str, hint: str) -> ForgeError:
        return invalid(f"Line {self.at + 1} of the patch, {self.line[:200]!r}, {problem}.", hint)
