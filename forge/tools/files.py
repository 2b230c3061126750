"""`Read`, `Edit` and `Write`. They work on bytes, so line endings and byte order marks stay as they are."""

from bisect import bisect_left
from collections.abc import Iterator
from io import FileIO
from itertools import accumulate

from pydantic import Field

from forge.protocol.tools import Capability, ToolResult
from forge.tools import disk
from forge.tools.cancellation import Cancellation
from forge.tools.disk import Content, invalid
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor

MAX_READ = 2 << 20

_BLOCK = 1 << 16
_LESS = "Read fewer lines with offset and limit."


class FileArguments(Arguments):
    file_path: str
    """Absolute, or relative to the workspace."""


class ReadArguments(FileArguments):
    offset: int = Field(default=1, ge=0)
    """The first line to read, from 1."""
    limit: int | None = Field(default=None, ge=1)
    """How many lines to read."""


class Read(ToolExecutor[ReadArguments]):
    name = "Read"
    description = "Reads a UTF-8 text file, or some of its lines, up to 2 MiB. Adds no line numbers."
    capability = Capability.READ
    confinement = "boundary"
    arguments = ReadArguments

    def run(self, arguments: ReadArguments, context: ToolCallContext) -> ToolResult:
        path = arguments.file_path
        with disk.open_file(context.boundary, path)[0] as file:
            if arguments.offset <= 1 and arguments.limit is None:
                data = disk.read_all(file, path, MAX_READ, _LESS)
            else:
                data = _selection(file, arguments, context.cancellation)
        try:
            return ToolResult(data.decode())
        except UnicodeDecodeError:
            raise invalid(f"{path} is not UTF-8 text.", "For an image, use view_image.") from None


def _selection(file: FileIO, arguments: ReadArguments, cancellation: Cancellation) -> bytes:
    """Lines end at LF, as they do for Grep. Memory is bounded however long the file or a skipped line is."""
    skip, wanted, selected = max(arguments.offset - 1, 0), arguments.limit, bytearray()
    while wanted != 0 and (block := file.read(_BLOCK)):
        cancellation.check()
        if skip:
            end, skip = _past_lines(block, skip)
            block = block[end:]
        if wanted:
            end, wanted = _past_lines(block, wanted)
            block = block[:end]
        selected += block
        if len(selected) > MAX_READ:
            raise disk.too_large(f"That part of {arguments.file_path}", MAX_READ, _LESS)
    return bytes(selected)


def _past_lines(block: bytes, count: int) -> tuple[int, int]:
    """The offset after up to `count` lines, and how many more there are to go."""
    if (found := block.count(b"\n")) < count:
        return len(block), count - found
    return len(block) - len(block.split(b"\n", count)[-1]), 0


class WriteArguments(FileArguments):
    content: str
    """The whole file."""


class Write(ToolExecutor[WriteArguments]):
    name = "Write"
    description = "Creates a file, with any missing directories, or overwrites it. To change part of one, use Edit."
    capability = Capability.WRITE
    confinement = "boundary"
    arguments = WriteArguments

    def run(self, arguments: WriteArguments, context: ToolCallContext) -> ToolResult:
        path, data = disk.file_name(arguments.file_path), disk.encoded(arguments.content, "content")
        if len(data) > disk.MAX_FILE:
            raise disk.too_large("content", disk.MAX_FILE)
        with disk.locked(context.boundary, context.cancellation):
            real = context.boundary.resolve(path, write=True)
            old = disk.replaceable(real, path)
            disk.commit({real: Content(data, old)})
        return ToolResult("overwritten" if old else "created")


class EditArguments(FileArguments):
    old_string: str
    """The exact text to replace, indentation included."""
    new_string: str
    """What takes its place."""
    replace_all: bool = False
    """Replace every occurrence."""


class Edit(ToolExecutor[EditArguments]):
    name = "Edit"
    description = "Replaces text in a file. old_string must occur exactly once, unless replace_all is set."
    capability = Capability.WRITE
    confinement = "boundary"
    arguments = EditArguments

    def run(self, arguments: EditArguments, context: ToolCallContext) -> ToolResult:
        path = disk.file_name(arguments.file_path)
        if not arguments.old_string:
            raise invalid("old_string is empty.", "To create a file, use Write.")
        if arguments.old_string == arguments.new_string:
            raise invalid("old_string and new_string are the same, so nothing would change.")
        with disk.locked(context.boundary, context.cancellation):
            real = context.boundary.resolve(path, write=True)
            like = disk.replaceable(real, path)
            with disk.open_real(real, path) as file:
                data = _edited(disk.read_all(file, path), arguments)
            disk.commit({real: Content(data, like)})
        return ToolResult("ok")


def _edited(data: bytes, edit: EditArguments) -> bytes:
    """An LF in the strings stands for the file's own ending, unless old_string spells a CR out."""
    old, new = disk.encoded(edit.old_string, "old_string"), disk.encoded(edit.new_string, "new_string")
    if b"\r" in old or b"\n" not in old + new or b"\r" not in data:
        return _replaced(data, old, new, edit)
    new = new.replace(b"\r\n", b"\n")
    if not (feeds := data.count(b"\n")) or feeds == data.count(b"\r\n"):
        ending = b"\r\n" if feeds else b"\r"
        return _replaced(data, old.replace(b"\n", ending), new.replace(b"\n", ending), edit)
    return b"".join(_replaced_among_mixed_endings(data, old, new, edit))


def _replaced(data: bytes, old: bytes, new: bytes, edit: EditArguments) -> bytes:
    first = _locate(data, old, len(new), edit)
    if edit.replace_all:
        return data.replace(old, new)
    return b"".join((memoryview(data)[:first], new, memoryview(data)[first + len(old) :]))


def _replaced_among_mixed_endings(data: bytes, old: bytes, new: bytes, edit: EditArguments) -> Iterator[bytes]:
    """Matches as if every ending were LF. New lines end like the line where their match starts."""
    parts = data.split(b"\r\n")
    plain, with_returns = b"\n".join(parts), new.replace(b"\n", b"\r\n")
    dropped = [end - 1 for end in accumulate(len(part) + 1 for part in parts[:-1])]
    found, kept, feed = _locate(plain, old, len(with_returns), edit), 0, -1
    while found >= 0:
        start, end = (at + bisect_left(dropped, at) for at in (found, found + len(old)))
        if feed < start and (feed := data.find(b"\n", start)) < 0:
            feed = len(data)
        yield data[kept:start]
        yield with_returns if data[feed - 1 : feed + 1] == b"\r\n" else new
        found, kept = plain.find(old, found + len(old)), end
    yield data[kept:]


def _locate(data: bytes, old: bytes, new_size: int, edit: EditArguments) -> int:
    """The first occurrence, if the edit may go ahead."""
    if (first := data.find(old)) < 0:
        raise invalid(f"{edit.file_path} does not contain old_string.", "Read the file, and copy the text exactly.")
    if not edit.replace_all and data.find(old, first + 1) >= 0:
        message = f"old_string occurs {max(data.count(old), 2)} times in {edit.file_path}."
        raise invalid(message, "Add the lines around it, or set replace_all.")
    if len(data) + (data.count(old) if edit.replace_all else 1) * (new_size - len(old)) > disk.MAX_FILE:
        raise disk.too_large(f"After this edit, {edit.file_path}", disk.MAX_FILE)
    return first
