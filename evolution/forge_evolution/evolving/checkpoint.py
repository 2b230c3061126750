"""What an unfinished `forge evolve` leaves in the store. The replies themselves are in the cache."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id, require_format
from forge.protocol.records import Record
from forge.store.disk import locked, make_folders, replace_file
from forge.store.repository import Store, storage_errors

FORMAT = 1


class Saved(Record):
    format: int = FORMAT
    question: str
    """A hash of the judge, the baseline and the proposer. Another one starts another run."""
    run: str
    seed: int


class Tally:
    """A run's model calls. Each is written down before it is sent, so that a kill cannot hide one."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.calls = int(os.pread(descriptor, 20, 0) or 0)

    def add(self, calls: int) -> None:
        self.calls += calls
        os.pwrite(self._descriptor, b"%19d\n" % self.calls, 0)


class Checkpoint:
    def __init__(self, folder: Path, calls: int) -> None:
        self._file = folder / "run.json"
        with storage_errors(f"read {folder}", "Remove that folder to start the search afresh."):
            self.tally = Tally(calls)
            self.saved = None
            with suppress(FileNotFoundError):
                self.saved = Saved.model_validate_json(self._file.read_bytes())
                require_format(str(self._file), self.saved.format, FORMAT)

    def start(self, question: str, seed: int) -> Saved:
        self.finish()
        self.tally.add(-self.tally.calls)
        self.saved = Saved(question=question, run=new_id(), seed=seed)
        replace_file(self._file, self.saved.to_bytes())
        return self.saved

    def finish(self) -> None:
        self._file.unlink(missing_ok=True)


@contextmanager
def checkpoint(store: Store, target: str) -> Iterator[Checkpoint]:
    make_folders(folder := store.path / "searches" / target)
    with locked(folder / "calls", wait=False) as held, (folder / "calls").open("r+b") as calls:
        if not held:
            raise ForgeError(Code.CONFLICT, f"'{target}' is being evolved already.", hint="Wait for that run to end.")
        yield Checkpoint(folder, calls.fileno())
