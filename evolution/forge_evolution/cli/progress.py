"""Progress, on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from forge.cli.terminal import say

LOG_EVERY_SECONDS = 10


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    with phases() as update:
        yield partial(update, "Evaluating")


@contextmanager
def phases(unit: str = "") -> Iterator[Callable[[str, int, int], None]]:
    if not sys.stderr.isatty():
        yield _Log(unit).update
        return

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda phase, done, total: bar.update(task, description=phase, completed=done, total=total)


class _Log:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._last = time.monotonic()

    def update(self, phase: str, done: int, total: int) -> None:
        if time.monotonic() - self._last >= LOG_EVERY_SECONDS:
            self._last = time.monotonic()
            say(f"{phase}: {done:,} of at most {total:,} {self._unit}".rstrip(), err=True)
