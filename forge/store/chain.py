"""The hash chain: each JSON line starts with its own hash and its predecessor's.

A line's hash covers its stored bytes after the hash field, so checking it needs no JSON parser
and does not depend on how a later version would serialise the record.
"""

from collections.abc import Iterable, Iterator

from blake3 import blake3

from forge.protocol.errors import Code, ForgeError

GENESIS = "0" * 64

_OPENING = b'{"hash":"%s",'
_LINK = b'"prev_hash":"%s",'
_BODY = _LINK + b"%s\n"
_BODY_START = len(_OPENING % GENESIS.encode())
_HASH = slice(_BODY_START - 66, _BODY_START - 2)


def seal(record: bytes, previous: str) -> bytes:
    """Chains `record`, a JSON object with at least one field, to the line whose hash is `previous`."""
    body = _BODY % (previous.encode(), record[1:])
    return _OPENING % blake3(body).hexdigest().encode() + body


def hash_of(line: bytes) -> str:
    return line[_HASH].decode("latin-1")


def is_intact(line: bytes) -> bool:
    return line.startswith(_OPENING % blake3(line[_BODY_START:]).hexdigest().encode())


def verified(lines: Iterable[bytes], place: str, previous: str = GENESIS, first: int = 1) -> Iterator[bytes]:
    """Yields each line once it is checked, and raises at the first that is not as it was written."""
    link = _LINK % previous.encode()
    for number, line in enumerate(lines, first):
        if not is_intact(line):
            raise broken(place, number, "does not match its hash")
        if not line.startswith(link, _BODY_START):
            raise broken(place, number, "does not follow the event before it")
        link = _LINK % line[_HASH]
        yield line


def broken(place: str, seq: int, how: str) -> ForgeError:
    return ForgeError(Code.STORAGE_ERROR, f"Event {seq} of the log ({place}) {how}.", details={"seq": seq})
