"""Mixed commands from several processes, under kills, a jumping clock, a full disk, a read-only store and damage.

    unshare --map-root-user --mount python -m tests.faults.harness [--kills 1000] [--damages 100] [--seed 0]

The seed fixes what each process tries and when it dies, though not how the processes interleave.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from forge import Workspace
from forge.session.home import Adapters, Home
from tests.benchmarks.timing import mock_server
from tests.faults.workload import Workload, load_everything
from tests.project import GOOD, Project

LANES = 3


class Run:
    def __init__(self, scratch, url, seed):
        self.random, self.scratch = random.Random(seed), scratch
        self.disk, self.notes = scratch / "disk", scratch / "notes.jsonl"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", self.disk], check=True)
        self.project = Project(self.disk / "project", url)
        self.store = self.project.root / ".git" / "forge"
        self.notes.touch()
        self.wait(self.fork(lambda: self.project.create(prompt=GOOD, count=3, policy='rule = "no_new_failures"\n')))

    def fork(self, work):
        """This process itself never opens the store or starts a thread, so its children begin clean and warm."""
        if child := os.fork():
            return child
        status = 1
        try:
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def wait(self, child):
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    def workload(self, troubles=(), root=None, notes=None):
        project = Project(root) if root else self.project
        return Workload(project, self.random.random(), notes or self.notes, troubles)

    def kill(self, times, troubles=(), between=lambda: None):
        """Each process gets some processor time rather than wall time, so a busy machine tests the same places."""
        lanes = {}
        while times or lanes:
            if times and len(lanes) < LANES:
                between()
                lanes[psutil.Process(self.fork(self.workload(troubles).forever))] = self.random.uniform(0.02, 0.35)
                times -= 1
            time.sleep(0.003)
            for process, allowed in list(lanes.items()):
                assert process.status() != psutil.STATUS_ZOMBIE, "a process ended by itself"
                if sum(process.cpu_times()[:2]) >= allowed:
                    os.kill(process.pid, signal.SIGKILL)
                    os.waitpid(process.pid, 0)
                    del lanes[process]

    def fill_the_disk(self):
        with suppress(OSError), (self.disk / "ballast").open("ab", buffering=0) as ballast:
            room = shutil.disk_usage(self.disk).free + ballast.tell()
            size = max(0, room - self.random.choice([0, 1, 2, 4, 8, 16, 40]) * 4096)
            ballast.truncate(min(size, ballast.tell()))
            os.posix_fallocate(ballast.fileno(), 0, size)

    def read_only(self):
        subprocess.run(["mount", "--bind", "-o", "ro", self.store, self.store], check=True)
        self.wait(self.fork(self.workload(["storage_error"]).each_once))
        self.wait(self.fork(lambda: self.project.api().status()))
        subprocess.run(["umount", self.store], check=True)

    def damage(self):
        """On a copy. Verification may pass only if the damage is to nothing that was acknowledged."""
        copy = self.scratch / "damaged"
        shutil.copytree(self.project.root, copy, symlinks=True, ignore=shutil.ignore_patterns("owner.socket"))
        kinds = ["objects/??/*", "objects/pack/*", "sessions/*/*", "revisions/*/*", "refs/forge/**/*"]
        files = []
        while not files:
            found = (copy / ".git/forge").glob(self.random.choice(kinds))
            files = sorted(file for file in found if file.is_file() and file.stat().st_size)
        file, how = self.random.choice(files), self.random.choice(["flip", "cut", "remove"])
        data, at = bytearray(file.read_bytes()), self.random.randrange(file.stat().st_size)
        data[at] ^= 0x55
        file.unlink()
        if how != "remove":
            file.write_bytes(data if how == "flip" else data[:at])
        workload = self.workload(["storage_error", "unsupported_version"], copy)

        def check():
            workload.context = f"{how} {file.relative_to(copy)} at {at}"
            is_named = not Project(copy).api().verify().ok
            workload.note(damage="named" if is_named else "harmless")
            if not is_named and (lost := self.lost(copy)):
                workload.note(fault=f"verify passed after {workload.context}, yet {lost[0]} is lost")
            workload.each_once(acknowledge=False)

        self.wait(self.fork(check))
        shutil.rmtree(copy)

    def lost(self, root):
        commands = {event["command_id"] for event in Project(root).api().log()}
        revisions = {revision.revision for revision in Workspace(root).history().revisions}
        home, lost = Home(root, Adapters()), []
        for note in self.noted():
            if "session" in note:
                held = home.folder(note["session"]).log.position(note["seq"]).seq == note["seq"]
            else:
                held = note.get("command", note.get("revision")) in {None, *commands, *revisions}
            if not held:
                lost.append(note)
        return lost

    def check(self):
        """Every command works again, the store verifies, and nothing that was acknowledged is gone."""

        def check():
            # A restore that met a full disk is named by `forge verify` until its cure is followed.
            if unfinished := (history := Workspace(self.project.root)).history().degraded:
                assert unfinished.cure in " ".join(self.project.api().verify().problems)
                history.restore(unfinished.revision)
            self.workload().each_once()
            assert (audit := self.project.api().verify()).ok, audit.problems
            assert not (lost := self.lost(self.project.root)), lost

        self.wait(self.fork(check))

    def noted(self):
        return list(map(json.loads, self.notes.read_text().splitlines()))


def main():
    parser = argparse.ArgumentParser()
    for name, default in (("--kills", 1000), ("--damages", 100), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, mock_server() as url:
        # Where killed processes leave their scratch folders.
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        load_everything()
        run = Run(Path(scratch), url, asked.seed)
        try:
            run.check()
            run.kill(asked.kills * 4 // 5)
            run.kill(asked.kills // 5, ["storage_error"], run.fill_the_disk)
            (run.disk / "ballast").unlink()
            run.read_only()
            run.check()
            for _ in range(asked.damages):
                run.damage()
        finally:
            subprocess.run(["umount", "--lazy", run.disk], check=True)
            notes = run.noted()
            outcomes = (f"{note['did']}: {note['outcome']}" for note in notes if "did" in note)
            damages = (f"damage: {note['damage']}" for note in notes if "damage" in note)
            print(json.dumps(dict(sorted(Counter([*outcomes, *damages]).items())), indent=1))
            faults = Counter(note["fault"] for note in notes if "fault" in note)
            for fault, count in faults.items():
                print(f"FAULT x{count}: {fault}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
