"""Checkpoints and restores of a real tree, beside a shadow git repository and jj.

    python -m tests.benchmarks.revisions SOURCE_TREE --files 50000 [--jj PATH]

Each contender has its own copy, the same edits, and its default settings. They take turns, and medians are shown.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import forge

FORGE = Path(sys.executable).with_name("forge")
CHANGED = 10
ENV = {
    **os.environ,
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
    "JJ_CONFIG": os.devnull,
    "JJ_USER": "a",
    "JJ_EMAIL": "a@example.com",
}


class Contender:
    def __init__(self, root):
        self.root = root

    def run(self, *command):
        return subprocess.run(command, cwd=self.root, env=ENV, check=True, capture_output=True, text=True).stdout

    def mark(self):
        """Names the last checkpoint. Not timed."""


class ShadowGit(Contender):
    def git(self, *arguments):
        # Left on, git would pack in the background, at the others' cost.
        return self.run("git", "-c", "gc.auto=0", f"--git-dir={self.store}", "--work-tree=.", *arguments)

    def start(self):
        self.store = self.root.with_name("shadow.git")
        self.git("init", "-q")

    def checkpoint(self):
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "checkpoint")

    def mark(self):
        return self.git("rev-parse", "HEAD").strip()

    def restore(self, mark):
        self.git("reset", "-q", "--hard", mark)
        self.git("clean", "-qfd")


class Jujutsu(Contender):
    program = "jj"

    def jj(self, *arguments):
        return self.run(self.program, "--config=snapshot.max-new-file-size=1GiB", *arguments)

    def start(self):
        self.store = self.root / ".jj"
        self.jj("git", "init", "--no-colocate")

    def checkpoint(self):
        self.jj("util", "snapshot")

    def mark(self):
        return self.jj("log", "--ignore-working-copy", "--no-graph", "-r@", "-Tcommit_id")

    def restore(self, mark):
        self.jj("restore", "--from", mark)


class InProcess(Contender):
    watch = False

    def start(self):
        self.store = self.root / ".pulsing/store"
        self.workspace = forge.Workspace(self.root, watch=self.watch)
        assert self.workspace.is_watched == self.watch

    def checkpoint(self):
        assert self.workspace.checkpoint().created

    def mark(self):
        return self.workspace.history(0).current

    def restore(self, mark):
        assert self.workspace.restore(mark).complete


class Watched(InProcess):
    watch = True


class CommandLine(InProcess):
    def checkpoint(self):
        self.run(FORGE, "checkpoint")

    def restore(self, mark):
        self.run(FORGE, "restore", mark)


PEERS = {"shadow git": ShadowGit, "jj": Jujutsu}
CONTENDERS = {**PEERS, "Forge": InProcess, "Forge, watched": Watched, "Forge, CLI": CommandLine}


def sample(source, count):
    """Whole folders in a seeded order, so that folders keep their real sizes. The top's own files stay behind."""
    folders = sorted((Path(folder), sorted(names)) for folder, _, names in os.walk(source))[1:]
    random.Random(0).shuffle(folders)
    files = [folder / name for folder, names in folders for name in names if not (folder / name).is_symlink()]
    if len(files) < count:
        raise SystemExit(f"{source} has only {len(files):,} files.")
    return [file.relative_to(source) for file in files[:count]]


def timed(*actions):
    os.sync()
    # Files that have only just been written make git and Forge read them again, which is not the usual case.
    time.sleep(0.1)
    start = time.perf_counter()
    for action in actions:
        action()
    return 1000 * (time.perf_counter() - start)


def disk_megabytes(folder):
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) / 2048


def measure(source, files, scratch, firsts, rounds):
    found = defaultdict(lambda: defaultdict(list))
    roots = {name: scratch / kind.__name__ for name, kind in CONTENDERS.items()}
    for root in roots.values():
        for file in files:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, root / file)
    contenders = {name: kind(roots[name]) for name, kind in CONTENDERS.items()}
    for turn in range(firsts):
        for name, one in contenders.items():
            if turn:
                shutil.rmtree(one.store)
            # jj takes its first snapshot as it starts.
            found["first checkpoint, ms"][name].append(timed(one.start, one.checkpoint))
            found["store, MB"][name].append(disk_megabytes(one.store))
    editable = [file for file in files if file.suffix in (".c", ".h", ".py", ".js", ".ts", ".rs", ".go")]
    for turn in range(rounds):
        edited = random.Random(turn).sample(editable, CHANGED)
        for name, one in contenders.items():
            mark = one.mark()
            for file in edited:
                with (one.root / file).open("a") as opened:
                    opened.write(f"edit {turn}\n")
            found[f"{CHANGED} files changed, ms"][name].append(timed(one.checkpoint))
            found["restore, ms"][name].append(timed(lambda one=one, mark=mark: one.restore(mark)))
            assert all((one.root / file).read_bytes() == (source / file).read_bytes() for file in edited), name
    return {what: {name: median(values) for name, values in by_name.items()} for what, by_name in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--firsts", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--jj", default="jj")
    options = parser.parse_args()
    Jujutsu.program = options.jj
    files = sample(options.source, options.files)
    size = sum((options.source / file).stat().st_size for file in files) / 2**20
    print(f"{len(files):,} files, {size:,.0f} MB; load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for what, by_name in measure(options.source, files, Path(scratch), options.firsts, options.rounds).items():
            best = min(by_name[name] for name in PEERS)
            print(
                what,
                *(f"  {name:<16}{value:>10,.1f}{value / best:>7.2f}x" for name, value in by_name.items()),
                sep="\n",
            )
    print(f"load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
