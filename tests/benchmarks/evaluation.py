"""Two prompts compared on a mock server, beside pydantic-evals and the bare requests. Whole processes, sandbox on.

uv run --group benchmark python -m tests.benchmarks.evaluation [--rounds N] [--scale]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import cost_of, mock_server, side_by_side
from tests.project import BIN, Project

HERE = Path(__file__).parent


def prepared(folder, url, count):
    project = Project(folder / "prepared", url)
    project.create(count=count, provider="concurrency = 64\nparams = { temperature = 0 }\n").candidate()
    return project


def forge_run(project):
    """In a new copy each time, so that no run finds the results of another in the store."""
    copy = shutil.copytree(project.root, project.root.with_name("copy"))
    try:
        return cost_of([BIN / "forge", "eval", "run", "--full", "--no-cache"], copy)
    finally:
        shutil.rmtree(copy)


def against_peers(count, delay, rounds):
    with tempfile.TemporaryDirectory() as folder, mock_server(delay) as url:
        project = prepared(Path(folder), url, count)
        peer = [sys.executable, HERE / "peer_pydantic_evals.py", url, project.root / "suites/triage/cases.csv"]
        contenders = {
            "forge": lambda: forge_run(project),
            "peer": lambda: cost_of(peer),
            "bare": lambda: cost_of([sys.executable, HERE / "bare_requests.py", url, 2 * count]),
            "help": lambda: cost_of([BIN / "forge", "--help"]),
        }
        forge, peer, bare, usage = side_by_side(contenders, rounds).values()
    print(
        f"{count:>6,} cases, {delay * 1000:3.0f} ms replies: Forge {forge.seconds:.2f} s ({forge.megabytes:.0f} MB), "
        f"pydantic-evals {peer.seconds:.2f} s ({peer.megabytes:.0f} MB), bare {bare.seconds:.2f} s. "
        f"Forge/peer {forge.seconds / peer.seconds:.2f}, Forge/bare {forge.seconds / bare.seconds:.2f}, "
        f"--help/peer {usage.seconds / peer.seconds:.3f}"
    )


def at_scale():
    costs = []
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder, mock_server() as url:
            costs.append(cost := forge_run(prepared(Path(folder), url, count)))
        print(f"{count:>7,} cases: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")
    print(f"Ten times the cases take {costs[1].seconds / costs[0].seconds:.1f} times as long.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", action="store_true", help="time 10,000 and 100,000 cases instead")
    options = parser.parse_args()
    if options.scale:
        at_scale()
    else:
        for count, delay in ((20, 0), (1000, 0), (1000, 0.2)):
            against_peers(count, delay, options.rounds)
