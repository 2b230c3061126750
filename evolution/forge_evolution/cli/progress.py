"""An evaluation's progress, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from forge.cli.terminal import say

LOG_EVERY_SECONDS = 10


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield _Log().update
        return

    columns = ("Evaluating", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def update(self, done: int, total: int) -> None:
        if time.monotonic() - self._last >= LOG_EVERY_SECONDS:
            self._last = time.monotonic()
            say(f"Evaluating: {done:,} of at most {total:,}", err=True)
