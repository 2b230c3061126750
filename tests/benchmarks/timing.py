"""Times whole processes, taking turns so that a busy moment costs every contender alike."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost_of(command, cwd=None):
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def side_by_side(contenders, rounds):
    """The median cost of each contender, which is a function that measures itself once."""
    costs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            costs[name].append(measure())
    return {name: Cost(*map(median, zip(*found, strict=True))) for name, found in costs.items()}


@contextmanager
def mock_server(delay=0):
    command = [sys.executable, "-m", "tests.mock_model", "--delay", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()
