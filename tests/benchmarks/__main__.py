"""Runs the benchmarks one after another: python -m tests.benchmarks [NAME ...] [--tree TREE] [--jj PATH] [--codex PATH]

Each is also a command of its own, with more options.
"""

import argparse
import subprocess
import sys
import sysconfig


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tree", default=sysconfig.get_path("purelib"), help="Source files, to save and to search.")
    parser.add_argument("--jj")
    parser.add_argument("--codex")
    asked = parser.parse_args()
    benchmarks = {
        "verbs": [],
        "services": [],
        "evaluation": [],
        "active": [],
        "revisions": [asked.tree, "--files", "5000", *(["--jj", asked.jj] if asked.jj else [])],
        "commands": ["--codex", asked.codex] if asked.codex else [],
        "file_tools": [],
        "search": [asked.tree],
        "sessions": [],
        "page": [],
        "cluster": [],
    }
    if unknown := set(asked.names) - benchmarks.keys():
        parser.error(f"there is no benchmark {min(unknown)}. Choose from: {', '.join(benchmarks)}")
    failed = []
    for name in asked.names or benchmarks:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"{__package__}.{name}", *benchmarks[name]]).returncode:
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
