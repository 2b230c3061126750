"""A command's output in bounded memory: its start and its end, which is where the news usually is."""

import codecs
from typing import NamedTuple

RETAINED = 2**20
BYTES_PER_TOKEN = 4


class Excerpt(NamedTuple):
    text: str
    size: int
    lines: int
    is_cut: bool


def decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")


class Output:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._size = self._lines = 0
        self._decoder = decoder()

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._lines += chunk.count(b"\n")
        self._kept += chunk
        if len(self._kept) > 4 * RETAINED:
            del self._kept[RETAINED // 2 : -RETAINED // 2]

    def take(self, tokens: int, *, last: bool) -> Excerpt:
        """What has come since the last time. Half a character waits for its other half."""
        kept, size, most = self._kept, self._size, min(tokens * BYTES_PER_TOKEN, RETAINED)
        lines = self._lines + (bool(kept) and not kept.endswith(b"\n"))
        self._kept, self._size, self._lines = bytearray(), 0, 0
        if size <= most:
            return Excerpt(self._decoder.decode(kept, last), size, lines, False)
        head = self._decoder.decode(kept[: most // 2])
        self._decoder.reset()
        tail = self._decoder.decode(kept[-most // 2 :].lstrip(bytes(range(0x80, 0xC0))), last)
        return Excerpt(f"{head}\n[... {size - most:,} bytes left out ...]\n{tail}", size, lines, True)
