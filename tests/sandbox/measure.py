"""Prints what a sandboxed `true` costs beside bare bubblewrap: `python tests/sandbox/measure.py`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from forge.sandbox import Profile, select
from forge.sandbox.bubblewrap import mounts
from forge.sandbox.profile import LINUX_SYSTEM, View

TRUE = ["/bin/true"]
ROUNDS, TURN = 30, 10


def agents_profile(base):
    """A workspace of 20 entries, with 12 more paths to read or to hide."""
    work = base / "work"
    readable = [work / ".git", work / ".pulsing", work / "suites/x", *(base / f"home/tool{n}" for n in range(7))]
    hidden = [work / ".git/forge", work / ".pulsing/store"]
    for folder in (*readable, *hidden, *(work / f"folder{n}" for n in range(17)), base / "scratch", base / "tmp"):
        folder.mkdir(parents=True)
    return Profile(work, readable=tuple(readable), writable=(work,), hidden=tuple(hidden))


def main(base):
    profile = agents_profile(base)
    view = View(profile, LINUX_SYSTEM, base / "scratch")
    bare = ["bwrap", "--unshare-all", *mounts(view, str(base / "scratch"), str(base / "tmp")), *TRUE]
    bwrap, restricted = select("bwrap"), select("restricted")
    commands = {
        "bare bubblewrap": lambda: subprocess.run(bare, capture_output=True),
        "bwrap": lambda: bwrap.run(TRUE, profile, timeout=30),
        "restricted": lambda: restricted.run(TRUE, profile, timeout=30),
    }
    times = {name: [] for name in commands}
    # Several calls in a row, so that work which one call leaves behind slows the next of its own kind.
    for _ in range(ROUNDS):
        for name, command in commands.items():
            for _ in range(TURN):
                start = time.perf_counter()
                done = command()
                times[name].append(time.perf_counter() - start)
                assert done.returncode == 0, done.stderr
    print(f"Python {sys.version.split()[0]}, user {os.geteuid()}, load average {os.getloadavg()[0]:.1f}")
    for name, samples in times.items():
        print(f"{name:16} {median(samples) * 1000:5.1f} ms  {median(samples) / median(times['bare bubblewrap']):.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())
