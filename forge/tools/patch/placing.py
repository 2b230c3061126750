"""What an update's chunks make of a file's bytes. No I/O."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forge.protocol.errors import ForgeError
from forge.tools.disk import invalid
from forge.tools.patch.grammar import Chunk
from forge.tools.patch.search import Run, Search, first_ending, line_end

_QUOTED_LINES = 20


class _Splice(NamedTuple):
    start: int
    end: int
    new: bytes


def patched(data: bytes, chunks: Sequence[Chunk], name: str) -> bytes:
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise invalid(
                f"{name} is not UTF-8 text (byte {error.start}).", "Use Edit, which takes any bytes."
            ) from None
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    data = data.removeprefix(mark)
    ending = first_ending(data)
    if data and not data.endswith((b"\n", b"\r")):
        data += ending
    pieces: list[bytes | memoryview] = []
    whole, kept = memoryview(data), 0
    for splice in sorted(_splices(data, chunks, name, ending), key=lambda splice: splice.start):
        pieces += whole[kept : splice.start], splice.new
        kept = splice.end
    result = b"".join((*pieces, whole[kept:]))
    return result if result.startswith(mark) else mark + result


def _splices(data: bytes, chunks: Sequence[Chunk], name: str, ending: bytes) -> Iterator[_Splice]:
    search, cursor = Search(data, name, _runs(chunks)), 0
    for chunk in chunks:
        if chunk.anchor is not None:
            if (found := search.find((chunk.anchor,), cursor)) is None:
                raise _not_found(name, "the line after '@@'", (chunk.anchor,), cursor)
            cursor = line_end(data, found)
        for reading in _readings(chunk):
            if not (old := reading.old):
                yield _splice(data, len(data) if chunk.anchor is None else cursor, reading, ending)
                break
            if (found := search.find(old, cursor, at_end=chunk.at_end)) is not None:
                yield (splice := _splice(data, found, reading, ending))
                cursor = splice.end
                break
        else:
            raise _not_found(name, "these lines at its end" if chunk.at_end else "these lines", chunk.old, cursor)


def _readings(chunk: Chunk) -> Iterator[Chunk]:
    """The chunk, then the same without a last empty line, which is often just a gap before the next chunk."""
    yield chunk
    if chunk.old[-1:] == ("",):
        yield chunk._replace(lines=_without_last_empty(_without_last_empty(chunk.lines, "+"), "-"))


def _without_last_empty(lines: tuple[str, ...], other_side: str) -> tuple[str, ...]:
    last = max((number for number, line in enumerate(lines) if line[0] != other_side), default=None)
    if last is None or len(lines[last]) > 1:
        return lines
    left = (other_side,) if lines[last] == " " else ()
    return (*lines[:last], *left, *lines[last + 1 :])


def _runs(chunks: Sequence[Chunk]) -> Iterator[Run]:
    for chunk in chunks:
        if chunk.anchor is not None:
            yield (chunk.anchor,)
        yield from filter(None, (reading.old for reading in _readings(chunk)))


def _splice(data: bytes, start: int, chunk: Chunk, ending: bytes) -> _Splice:
    """Context comes from the file, so a loose match changes no indentation and no ending."""
    new, end = [], start
    for line in chunk.lines:
        if line[0] == "+":
            new.append(line[1:].encode() + ending)
        else:
            begin, end = end, line_end(data, end)
            if line[0] == " ":
                new.append(data[begin:end])
    return _Splice(start, end, b"".join(new))


def _not_found(name: str, what: str, lines: Run, cursor: int) -> ForgeError:
    quoted = [line[:500] for line in lines[:_QUOTED_LINES]] + ["..."] * (len(lines) > _QUOTED_LINES)
    hint = "Read the file and copy its lines, without line numbers."
    if cursor:
        hint += " Chunks must be in file order, each after its '@@' line."
    return invalid("\n".join((f"{name} does not have {what}:", *quoted, "")), hint)
