"""The file that the `replay` provider answers from: a header, then one reply a line, sorted by request."""

import fcntl
import json
import os
from pathlib import Path

from pydantic import Field

from forge.protocol.canonical import canonical, digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.records import Record
from forge.providers.dialects import Json, Request
from forge.providers.reply import Call, Reply, failure
from forge.store.disk import replace_file
from forge.workspace.settings import validate

_HEADER = {"format": "forge-recording", "version": 1}


class Line(Record):
    request: str
    text: str
    model: str
    tokens: tuple[int, int]
    seconds: float = Field(ge=0, allow_inf_nan=False)
    truncated: bool = False
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    calls: tuple[Call, ...] = ()
    body: Json | None = None
    """The server's whole reply, which only a program behind the gateway needs."""

    def reply(self) -> Reply:
        return Reply(self.text, self.model, self.truncated, *self.tokens, self.cost, self.seconds, False, self.calls)


class Recording:
    def __init__(self, path: str, data: bytes) -> None:
        self._path = path
        self._lines = _parse(path, data)
        self._added: dict[str, Line] = {}

    def find(self, request: Request, draw: tuple[int, ...]) -> Line:
        line = self._lines.get(_key(request, draw)) or self._lines.get(_key(request, _any_repeat(draw)))
        if line is None:
            raise failure(
                f"This prompt has no recorded replies: {self._path} holds only the requests that were recorded, "
                "and any change to a prompt, a case or the provider's params makes new ones.",
                'To run it live, give the provider api = "openai" or "anthropic", a model and a base_url. '
                'To record it, add record = "<a live provider>".',
                recording=self._path,
            )
        return line

    def add(self, request: Request, draw: tuple[int, ...], reply: Reply, body: Json | None, *, steady: bool) -> None:
        """A `steady` reply stands for every repeat; a sampled one only for its own."""
        key = _key(request, _any_repeat(draw) if steady else draw)
        self._added[key] = Line(
            request=key,
            text=reply.text,
            model=reply.model,
            tokens=(reply.input_tokens, reply.output_tokens),
            seconds=round(reply.seconds, 3),
            truncated=reply.truncated,
            cost=reply.cost,
            calls=reply.calls,
            body=body,
        )

    def save(self, root: Path) -> None:
        """Merges with what the file holds now. After a crash before this, the next run finds the replies cached."""
        if not self._added:
            return
        file = root / self._path
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(file.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                lines = _parse(self._path, read(root, self._path)) | self._added
                rows = [
                    json.dumps(lines[key].model_dump(exclude_defaults=True), separators=(",", ":"))
                    for key in sorted(lines)
                ]
                replace_file(file, b"\n".join([canonical(_HEADER), *map(str.encode, rows), b""]))
            finally:
                os.close(folder)
        except OSError as error:
            raise _unusable(self._path, error) from None


def read(root: Path, path: str) -> bytes:
    """A recording that is being added to, which need not exist yet."""
    file = root / path
    if not Path(os.path.realpath(file)).is_relative_to(root.resolve()):
        raise ForgeError(Code.VALIDATION, f"{path} links out of the workspace.", hint="Record into a plain file.")
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise _unusable(path, error) from None


def _unusable(path: str, error: OSError) -> ForgeError:
    hint = "Check its permissions and the free disk space."
    return ForgeError(Code.STORAGE_ERROR, f"{path} cannot be recorded into: {error.strerror}.", hint=hint)


def _key(request: Request, draw: tuple[int, ...]) -> str:
    """`draw` tells samples of one request apart: the repeat, then for a program its place among identical calls."""
    return digest_of([request.dialect.path, request.body, request.betas, draw])[:24]


def _any_repeat(draw: tuple[int, ...]) -> tuple[int, ...]:
    return (-1, *draw[1:])


def _parse(path: str, data: bytes) -> dict[str, Line]:
    hint = "Restore it from version control, or delete it and record it again."
    rows = []
    for number, row in enumerate(data.splitlines(), 1):
        try:
            if row.strip():
                rows.append((number, json.loads(row)))
        except ValueError, RecursionError:
            raise ForgeError(Code.VALIDATION, f"{path}, line {number}: not JSON.", hint=hint) from None
    header = rows[0][1] if rows else _HEADER
    if not isinstance(header, dict) or header.get("format") != _HEADER["format"]:
        raise ForgeError(Code.VALIDATION, f"{path}, line 1: not the header of a recording.", hint=hint)
    if header.get("version") != _HEADER["version"]:
        raise ForgeError(Code.UNSUPPORTED_VERSION, f"{path} is not a version 1 recording.", hint="Upgrade Forge.")
    lines = (validate(Line, row, f"{path}, line {number}") for number, row in rows[1:])
    return {line.request: line for line in lines}
