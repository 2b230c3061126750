"""Replies that were paid for, in one SQLite file that processes share."""

import json
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3

from forge.protocol.errors import Code, ForgeError
from forge.store.disk import locked

MAX_AGE = 30 * 86_400
"""Seconds. A vendor may change the model behind a name."""

# The format's version is in the name, so two versions of Forge can share the folder.
_FILE = "replies-v1.sqlite"
# Without syncing, a commit still survives the process. A power cut can damage the file, which checksums catch.
_SETUP = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS replies (key BLOB, saved REAL, entry BLOB);
CREATE INDEX IF NOT EXISTS replies_by_key ON replies (key);
"""
# Rows are in order of age, so this reads only the expired ones.
_EXPIRE = """
DELETE FROM replies
WHERE rowid < coalesce((SELECT rowid FROM replies WHERE saved >= ? ORDER BY rowid LIMIT 1), 1 << 62)
"""
_NOT_DAMAGE = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


class Entry(NamedTuple):
    run: str
    side: str
    whole: bool
    seconds: float
    cost: float | None
    answer: bytes
    """The server's bytes."""


class Cache:
    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._file = folder / _FILE
        self._clock = clock
        self._database: sqlite3.Connection | None = None

    def entries(self, key: bytes) -> list[Entry]:
        """Newest first."""
        entries = []
        for (row,) in self._execute("SELECT CAST(entry AS BLOB) FROM replies WHERE key = ? ORDER BY rowid DESC", key):
            if row and row[:32] == _checksum(key, row[32:]):
                head, _, answer = row[32:].partition(b"\n")
                saved, run, side, whole, seconds, cost = json.loads(head)
                if self._clock() - saved <= MAX_AGE:
                    entries.append(Entry(run, side, whole, seconds, cost, answer))
        return entries

    def add(self, key: bytes, entry: Entry) -> None:
        saved = self._clock()
        data = json.dumps((saved, *entry[:-1])).encode() + b"\n" + entry.answer
        self._execute("INSERT INTO replies VALUES (?, ?, ?)", key, saved, _checksum(key, data) + data)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            try:
                return (self._database or self._open()).execute(statement, values).fetchall()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                    raise
                self.close()
                return self._open(afresh=True).execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"The reply cache in {self._file.parent} cannot be used: {error}",
                hint="Check the folder's permissions and the free disk space. It is safe to delete.",
            ) from None

    def _open(self, *, afresh: bool = False) -> sqlite3.Connection:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for a rival that is also switching a new file to WAL.
        with locked(self._file.with_suffix(".lock")):
            if afresh:
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{self._file}{suffix}").unlink(missing_ok=True)
            self._database = sqlite3.connect(self._file, timeout=30, isolation_level=None)
            self._database.executescript(_SETUP)
            self._database.execute(_EXPIRE, (self._clock() - MAX_AGE,))
        return self._database


def _checksum(key: bytes, data: bytes) -> bytes:
    """Covers the key, so a damaged index cannot hand one request another's reply."""
    return blake3(key + data).digest()
