"""Random edits, checkpoints, restores and kills, against pictures of the folder taken without Forge."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import forge
from forge.workspace.revisions import scan
from tests.project import git
from tests.revisions.dying import killed
from tests.revisions.folders import assert_sound, picture, remove, write

PATHS = st.lists(st.sampled_from(["a", "b", "git~1"]), min_size=1, max_size=3).map("/".join)
CONTENTS = st.sampled_from([b"", b"one", b"two", b"\r\n\0"])
EDITS = st.lists(
    st.one_of(
        st.tuples(st.just("write"), PATHS, CONTENTS),
        st.tuples(st.just("overwrite"), st.integers(0, 9), CONTENTS),
        st.tuples(st.just("ignored"), PATHS, CONTENTS),
        st.tuples(st.just("folder"), PATHS, st.none()),
        st.tuples(st.just("link"), PATHS, st.sampled_from(["a", "..", "../../outside"])),
        st.tuples(st.just("remove"), st.integers(0, 9), st.none()),
        st.tuples(st.just("move"), st.integers(0, 9), PATHS),
        st.tuples(st.just("chmod"), st.integers(0, 9), st.sampled_from([0o700, 0o755, 0o770])),
    ),
    min_size=1,
    max_size=5,
)
PICK = st.integers(0, 99)


def is_ignored(path):
    return path.endswith(".log")


class Machine(RuleBasedStateMachine):
    def __init__(self, template, watch):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(dir=template.parent))
        self.root = shutil.copytree(template, self.scratch / "work")
        write(self.scratch, {"outside/a": "not the workspace's"})
        self.surroundings = self.look_around()
        self.workspace = forge.Workspace(self.root, watch=watch)
        self.saved = {}
        self.checkpoint()

    def look_around(self):
        return picture(self.root / ".git", hidden=("forge",)), picture(self.scratch / "outside")

    def split(self):
        """What a checkpoint saves, and what it ignores."""
        found = picture(self.root)
        return [{path: item for path, item in found.items() if is_ignored(path) == side} for side in (False, True)]

    def clear(self, path):
        for way in reversed(Path(path).parents):
            if (self.root / way).is_symlink() or not (self.root / way).is_dir():
                remove(self.root / way)
                (self.root / way).mkdir()
        remove(self.root / path)
        return self.root / path

    @rule(edits=EDITS, then_save=st.booleans())
    def edit(self, edits, then_save):
        for kind, path, value in edits:
            if isinstance(path, int):
                present = [self.root / path for path in sorted(self.split()[0]) if path != ".gitignore"]
                if not present:
                    continue
                path = present[path % len(present)]
            match kind:
                case "write":
                    self.clear(path).write_bytes(value)
                case "overwrite" if path.is_file() and not path.is_symlink():
                    status = path.stat()
                    path.write_bytes(value)
                    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
                case "ignored":
                    self.clear(f"{path}.log").write_bytes(value)
                case "folder":
                    self.clear(path).mkdir()
                case "link":
                    self.clear(path).symlink_to(value)
                case "remove":
                    remove(path)
                case "move":
                    path.rename(self.scratch / "moving").rename(self.clear(value))
                case "chmod" if not path.is_symlink():
                    path.chmod(value)
        if then_save:
            self.checkpoint()

    @rule()
    def checkpoint(self):
        self.note(self.workspace.checkpoint().revision, self.split()[0])

    def note(self, revision, files):
        assert self.saved.setdefault(revision, files) == files

    def expect(self, restored, before, ignored):
        self.note(restored.previous, before)
        wanted, (after, still_ignored) = self.saved[restored.revision], self.split()
        assert still_ignored == ignored
        # A folder that holds something ignored has to stay.
        pinned = {str(way) for path in ignored for way in Path(path).parents}
        stuck = {path for path in pinned if path in before and wanted.get(path, (0, b""))[1] is not None}
        assert after == wanted | {path: before[path] for path in stuck}
        assert restored.blocked.keys() == stuck & wanted.keys()
        self.note(self.workspace.history(0).current, after)

    def pick(self, number):
        return list(self.saved)[number % len(self.saved)]

    @rule(number=PICK)
    def restore(self, number):
        before = self.split()
        self.expect(self.workspace.restore(self.pick(number)), *before)

    @rule(number=PICK, after=st.integers(0, 25))
    def kill_a_restore(self, number, after):
        before, revision = self.split(), self.pick(number)
        killed(self.root, after, lambda workspace: workspace.restore(revision))
        if self.workspace.history(0).degraded:
            saved = self.workspace.checkpoint()
            assert saved.degraded is None
            self.expect(saved.finished, *before)
        elif self.split() != before:
            last = self.workspace.events()[-1]
            assert last["kind"] == "workspace.restored"
            self.note(last["payload"]["previous"], before[0])

    @rule(after=st.integers(0, 10), verb=st.sampled_from(["checkpoint", "gc"]))
    def kill_another_command(self, after, verb):
        before = self.split()
        killed(self.root, after, lambda workspace: getattr(workspace, verb)())
        assert self.split() == before

    @precondition(lambda self: len(self.saved) > 2)
    @rule()
    def drop_old_revisions(self):
        for revision in self.workspace.gc(keep_last=2, keep_days=0).dropped:
            self.saved.pop(revision, None)
        self.checkpoint()

    def teardown(self):
        with self.workspace:
            self.checkpoint()
            # Whatever way led here, the objects are those that reading everything anew gives.
            self.workspace.checkpoint("Quick")
            self.workspace.checkpoint("Thorough", thorough=True)
            quick, thorough = (event["payload"] for event in self.workspace.events()[-2:])
            assert all(quick[key] == thorough[key] for key in ("manifest", "files_tree", "manifest_tree", "files"))
            for path in self.split()[1]:
                remove(self.root / path)
            for revision, files in self.saved.items():
                assert self.workspace.restore(revision).complete
                assert picture(self.root) == files
            assert_sound(self.workspace)
        assert self.look_around() == self.surroundings
        shutil.rmtree(self.scratch)


@pytest.mark.parametrize("watch", [False, True], ids=["scanned", "watched"])
def test_nothing_differs_and_nothing_is_lost(root, watch, monkeypatch):
    if _has_fine_times(root):
        # The steps are too quick for any stamp to settle, which would leave the trusting paths untried.
        monkeypatch.setattr(scan, "SETTLING_NS", 0)
    write(root, {".gitignore": "*.log", "a/a": "one", "a/b/a": "one", "b": "two"})
    git(root, "add", "-A")
    git(root, "commit", "-qm", "The user's")
    remove(root / ".git/hooks")
    examples = int(os.environ.get("FORGE_TEST_EXAMPLES", 5))
    # Shrinking a failure would take longer than CI allows.
    chosen = settings(
        max_examples=examples, stateful_step_count=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    run_state_machine_as_test(lambda: Machine(root, watch), settings=chosen)


def _has_fine_times(root):
    """Since Linux 6.13 a change after a stat always gets a later ctime."""
    times = set()
    for _ in range(50):
        os.utime(root)
        times.add(root.stat().st_ctime_ns)
    return len(times) == 50
