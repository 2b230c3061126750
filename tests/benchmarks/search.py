"""Grep and Glob through `call_tool`, beside ripgrep alone on the same tree.

    python -m tests.benchmarks.search SOURCE_TREE... [--files 50000] [--rg PATH]...

The tree is made of the sources' text files, repeated as often as it takes. Forge uses the `rg` on PATH. The bare
ripgrep prints to /dev/null, unsorted and outside any sandbox. They take turns, and medians are shown.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from forge import ForgeEnvironment
from tests.benchmarks.timing import Cost, cost_of, side_by_side

SUFFIXES = {".py", ".pyi", ".js", ".ts", ".c", ".h", ".go", ".rs", ".md"}
RARE = "quokka_sighting"
CASES = {
    "Grep, rare": ("Grep", RARE),
    "Grep, common": ("Grep", "return"),
    "Grep, regex": ("Grep", r"\w+Error\(.*\d+"),
    "Glob, few": ("Glob", "**/*util*.py"),
    "Glob, all": ("Glob", "**/*"),
}


def plant(sources, root, files):
    found = [
        (path, path.relative_to(source))
        for source in sources
        for path in sorted(source.rglob("*"))
        if path.suffix in SUFFIXES and path.is_file() and path.stat().st_size < 2**16
    ]
    size = 0
    for number, (path, relative) in enumerate(islice(cycle(found), files)):
        copy = root / f"copy{number // len(found)}" / relative
        copy.parent.mkdir(parents=True, exist_ok=True)
        size += copy.write_bytes(path.read_bytes() + (f"\n{RARE}\n".encode() if number % 5000 == 0 else b""))
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["sync"], check=True)
    return size


def through_forge(runtime, tool, pattern):
    start = time.perf_counter()
    result = runtime.call_tool(tool, {"pattern": pattern})
    seconds = time.perf_counter() - start
    if result.is_error:
        raise SystemExit(result.content)
    return Cost(seconds, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--rg", action="append", default=[shutil.which("rg")])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        print(f"{options.files} files, {plant(options.sources, root, options.files) / 1e6:.0f} MB")
        with ForgeEnvironment(root).runtime() as runtime:
            for case, (tool, pattern) in CASES.items():
                total = runtime.call_tool(tool, {"pattern": pattern}).structured["total"]
                words = ["--hidden", *(["-n", pattern] if tool == "Grep" else ["--files", "-g", pattern]), "."]
                contenders = {rg: partial(cost_of, [rg, *words], root) for rg in options.rg}
                contenders["Forge"] = partial(through_forge, runtime, tool, pattern)
                costs = side_by_side(contenders, options.rounds)
                ratio = costs["Forge"].seconds / min(costs[rg].seconds for rg in options.rg)
                times = ", ".join(f"{name} {1000 * cost.seconds:.0f} ms" for name, cost in costs.items())
                print(f"{case} ({total} found): {times}; {ratio:.2f}x the fastest ripgrep", flush=True)


if __name__ == "__main__":
    main()
