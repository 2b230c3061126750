"""Prints what each backend costs, as medians in milliseconds: `python tests/sandbox/measure.py`."""

import subprocess
import sys
import timeit
from pathlib import Path
from statistics import median

from forge.sandbox import Profile, python_paths, select, survey

TRUE = ["/bin/true"]
PYTHON = [sys.executable, "-I", "-S", "-c", "pass"]


def command(name, argv):
    if name == "none":
        return lambda: subprocess.run(argv, capture_output=True, check=True)
    sandbox, profile = select(name), Profile(Path("/usr"), readable=python_paths())

    def run():
        assert sandbox.run(argv, profile, timeout=30).returncode == 0

    return run


def cold(name):
    """Selecting the backend and running the first command, timed inside a new interpreter."""
    return median(float(subprocess.check_output([sys.executable, __file__, name])) for _ in range(21))


def main():
    for name in ["none", *(name for name, reason in survey().items() if reason is None)]:
        true, python = (median(timeit.repeat(command(name, argv), number=1, repeat=101)) for argv in (TRUE, PYTHON))
        print(f"{name:10}  true {true * 1000:5.1f}  python {python * 1000:5.1f}  cold {cold(name) * 1000:5.1f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(timeit.timeit(lambda: command(sys.argv[1], TRUE)(), number=1))
    else:
        main()
