"""A watched checkpoint looks only at what was reported, and scans whenever that may not be all."""

import os
import subprocess
import time
from pathlib import Path

import pytest

import forge
from forge.workspace.revisions import watch
from forge.workspace.revisions.scan import SETTLING_NS
from tests.revisions.folders import picture, write


@pytest.fixture
def watched(root):
    write(root, {"a/x": "1", "b/y": "1", "b/c/z": "1"})
    time.sleep(2 * SETTLING_NS / 1e9)
    with forge.Workspace(root, watch=True) as workspace:
        if not workspace.is_watched:
            pytest.skip("inotify cannot watch the temporary folder")
        workspace.checkpoint()
        yield workspace


def newly_saved(workspace):
    before = workspace.history().current
    return [change.path for change in workspace.diff(before, workspace.checkpoint())]


def edit_unannounced(root):
    (root.parent / "other name").hardlink_to(root / "b/y")
    write(root.parent, {"other name": "2"})


def test_a_shells_edits_are_seen_at_once(root, watched):
    subprocess.run("echo 2 >> a/x; mkdir -p n/m; echo 1 > n/m/f; chmod 700 b/c", shell=True, cwd=root, check=True)
    assert newly_saved(watched) == ["a/x", "b/c/", "n/", "n/m/", "n/m/f"]
    write(root, {"n/m/f": "2"})
    assert newly_saved(watched) == ["n/m/f"]


def test_folders_that_swap_names_are_followed(root, watched):
    subprocess.run("mv a t; mv b a; mv t b", shell=True, cwd=root, check=True)
    watched.checkpoint()
    write(root, {"a/c/z": "2", "b/x": "2"})
    assert newly_saved(watched) == ["a/c/z", "b/x"]


def test_what_inotify_misses_is_found_once_the_watcher_is_no_longer_trusted(root, watched, monkeypatch):
    edit_unannounced(root)
    assert newly_saved(watched) == []
    later = time.monotonic() + watch.TRUSTED_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: later)
        assert newly_saved(watched) == ["b/y"]
    write(root.parent, {"other name": "3"})
    assert newly_saved(watched) == ["b/y"]


def test_a_restore_does_not_rely_on_the_watcher(root, watched):
    edit_unannounced(root)
    restored = watched.restore()
    assert (root / "b/y").read_text() == "1"
    assert watched.files(restored.previous, ["b/y"])["b/y"].data == b"2"


def test_a_new_hard_link_inside_brings_a_scan(root, watched):
    (root / "a/twin").hardlink_to(root / "b/y")
    write(root, {"a/twin": "2"})
    assert newly_saved(watched) == ["a/twin", "b/y"]


def test_an_overflow_brings_a_scan(root, watched):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 200_000:
        pytest.skip("inotify's queue is too long to fill")
    for number in range(room + 1):
        os.utime(root / ("a/x", "b/y")[number % 2])
    write(root, {"b/c/z": "2"})
    assert newly_saved(watched) == ["b/c/z"]


def test_a_folder_that_is_no_longer_ignored_is_watched(root, watched):
    write(root, {".gitignore": "built", "b/built/f": "1"})
    watched.checkpoint()
    write(root, {".gitignore": ""})
    assert "b/built/f" in newly_saved(watched)
    write(root, {"b/built/f": "2"})
    assert newly_saved(watched) == ["b/built/f"]


def test_another_process_may_restore_and_drop_what_the_watcher_knew(root, watched):
    other = forge.Workspace(root)
    write(root, {"a/x": "2"})
    watched.checkpoint()
    other.undo()
    other.gc(keep_last=1, keep_days=0)
    write(root, {"a/x": "2"})
    before, saved = picture(root), watched.checkpoint()
    write(root, {"a/x": "3"})
    other.restore(saved)
    assert (picture(root), watched.verify()) == (before, [])
