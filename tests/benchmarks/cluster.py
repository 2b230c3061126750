"""How much sooner four nodes finish a suite that waits, and what each case costs the controller."""

import argparse
import os
import resource
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.benchmarks.timing import mock_server
from tests.cluster.nodes import ENV, worker
from tests.project import Project

SLOTS = 4
WAITS = "import time\ndef answer(case):\n    time.sleep({seconds})\n    return {result}\n"


def cluster(stack, folder, size):
    first = stack.enter_context(worker(folder / "0", "--slots", SLOTS))
    for number in range(1, size):
        assert stack.enter_context(worker(folder / str(number), "--slots", SLOTS, "--join", first.address)).address
    return first.address


def waiting(folder, cases, seconds):
    old, new = (WAITS.format(seconds=seconds, result=result) for result in ('"red"', 'case["text"].split()[-1]'))
    runner = 'type = "python"\nfunction = "app.py:answer"\n'
    project = Project(folder, "http://127.0.0.1/unused").create(
        prompt=None, paths=["app.py"], runner=runner, files={"app.py": old}, count=cases
    )
    return project, project.candidate(None, {"app.py": new})


def asking(folder, cases, url):
    project = Project(folder, url).create(count=cases)
    return project, project.candidate()


def cost(project, candidate, address):
    """Wall seconds, and the processor seconds of the controller with its Pulsing process."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with project.start("eval", "run", candidate, "--full", "--no-cache", "--cluster", address, env=ENV) as process:
        complaints = process.communicate()[1]
    assert process.returncode == 0, complaints
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(mock_server())
        one, four = (cluster(stack, folder / f"of-{size}", size) for size in (1, 4))
        suite = waiting(folder / "waits", asked.cases, 1)
        rounds = [[cost(*suite, address)[0] for address in (one, four)] for _ in range(asked.rounds)]
        alone, shared = map(median, zip(*rounds, strict=True))
        print(f"One node {alone:.1f} s, four {shared:.1f} s: {alone / shared:.2f} times sooner", flush=True)
        for name, make, how in (("a function", waiting, 0), ("a prompt", asking, url)):
            suites = [make(folder / f"{name} {cases}", cases, how) for cases in (500, 3000)]
            extra = [cost(*suites[1], four)[1] - cost(*suites[0], four)[1] for _ in range(asked.rounds)]
            print(f"Controller, for each case of {name}: {median(extra) / 2500 * 1000:.2f} ms", flush=True)
    print(f"Load average: {os.getloadavg()[2]:.1f}")


if __name__ == "__main__":
    main()
