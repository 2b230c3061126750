"""The memory that a 2 GB file takes, and the cost of a checkpoint after 5,000 others.

python -m tests.benchmarks.revisions_limits
"""

import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from blake3 import blake3

import forge
from tests.benchmarks.timing import cost_of

FORGE = Path(sys.executable).with_name("forge")


def large_file(root, megabytes=2100):
    """Noise, so that the pack too is past 2 GB. Peak memory is that of the largest process, git included."""
    file, written, noise = root / "large", blake3(), random.Random(0)
    with file.open("wb") as opened:
        for _ in range(megabytes):
            opened.write(chunk := noise.randbytes(2**20))
            written.update(chunk)
    costs = {"checkpoint": cost_of([FORGE, "checkpoint"], root)}
    saved = forge.Workspace(root).history().current
    file.unlink()
    costs["gc"] = cost_of([FORGE, "gc"], root)
    costs["restore"] = cost_of([FORGE, "restore", saved], root)
    assert blake3().update_mmap(file).digest() == written.digest()
    for verb, cost in costs.items():
        print(f"{megabytes:,} MB, {verb}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")


def long_history(scratch, watch, count=5000, files=1000):
    """The young and the old workspace take turns, so that a busy moment costs both alike."""
    noise = random.Random(0)

    def step(workspace):
        for number in noise.sample(range(files), 10):
            (workspace.root / str(number % 40) / str(number)).write_text(noise.randbytes(500).hex())
        start = time.perf_counter()
        workspace.checkpoint()
        return 1000 * (time.perf_counter() - start)

    def filled(name):
        root = scratch / name
        shutil.rmtree(root, ignore_errors=True)
        for number in range(files):
            (root / str(number % 40)).mkdir(parents=True, exist_ok=True)
            (root / str(number % 40) / str(number)).write_text(str(number))
        return forge.Workspace(root, watch=watch)

    with filled("old") as old:
        every = [step(old) for _ in range(count)]
        tenth, later = [], []
        for _ in range(41):
            with filled("young") as young:
                os.sync()
                tenth.append([step(young) for _ in range(10)][-1])
            later.append([step(old) for _ in range(10)][-1])
    print(
        f"{'watched' if watch else 'unwatched'}: tenth {median(tenth):.1f} ms, after {count:,} {median(later):.1f} ms "
        f"({median(later) / median(tenth):.2f}x); mean {mean(every):.1f} ms and worst {max(every):.0f} ms with merging"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        large_file(Path(folder))
    for watched in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            long_history(Path(folder), watched)
