"""Each way in which a checkpoint or a restore could destroy someone's work."""

import errno
import itertools
import mmap
import os
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import forge
from forge.protocol.errors import Code
from forge.workspace.revisions.objects import STREAMED_BYTES
from forge.workspace.revisions.scan import SETTLING_NS
from tests.project import git
from tests.refusals import refused
from tests.revisions.dying import killed
from tests.revisions.folders import assert_sound, picture, remove, store_of, write


@contextmanager
def no_room_past(size):
    """A real failure to write, as from a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_nested_repository_has_its_files_saved_and_its_git_untouched(root, workspace):
    empty = workspace.checkpoint()
    git(root, "init", "-q", "nested")
    write(root, {"nested/a": "1", "module/.git": "gitdir: ../.git/modules/module", "module/b": "1"})
    saved = workspace.checkpoint()
    write(root, {"nested/a": "2"})
    git(root / "nested", "add", "-A")
    git(root / "nested", "commit", "-qm", "Later")
    its_git = picture(root / "nested/.git")
    assert list(workspace.restore(empty).kept) == ["module/", "nested/"]
    workspace.restore(saved)
    assert (saved.files, (root / "nested/a").read_text()) == (2, "1")
    assert picture(root / "nested/.git") == its_git
    assert (root / "module/.git").exists()


def test_a_checkpoint_that_fails_says_so_and_the_next_one_is_not_stale(root, either):
    first = either.checkpoint()
    write(root, {"noise": os.urandom(200_000)})
    with no_room_past(100_000), refused(Code.STORAGE_ERROR, "room"):
        either.checkpoint()
    assert not list(store_of(root).glob("objects/pack/tmp_*"))
    assert [change.path for change in either.diff(first, either.checkpoint())] == ["noise"]


def test_a_restore_that_cannot_save_the_present_touches_nothing(root, workspace):
    first = workspace.checkpoint()
    write(root, {"noise": os.urandom(200_000)})
    with no_room_past(100_000), refused(Code.STORAGE_ERROR):
        workspace.restore(first)
    assert (root / "noise").exists()
    assert workspace.history().degraded is None


def test_reverting_gitignore_deletes_no_ignored_data(root, either):
    first = either.checkpoint()
    write(root, {".gitignore": "data/\n.env", "data/set": "precious", "new/.env": "secret", "new/code": "c"})
    restored = either.restore(first)
    assert picture(root).keys() == {"data", "data/set", "new", "new/.env"}
    assert (restored.complete, list(restored.kept)) == (True, ["new/"])
    either.undo()
    assert (root / "data/set").read_text() == "precious"


@pytest.mark.parametrize("rules", [".gitignore", ".forgeignore", ".git/info/exclude", "../config/git/ignore"])
def test_what_the_revision_ignored_is_not_removed(root, either, rules):
    write(root, {rules: "data\n/.gitignore", "data/set": "precious"})
    first = either.checkpoint()
    write(root, {rules: ""})
    assert either.checkpoint().files > first.files
    assert either.restore(first).kept["data"] == "is ignored by the revision"
    assert (root / "data/set").read_text() == "precious"


def test_a_file_that_is_ignored_now_is_not_overwritten(root, workspace):
    write(root, {"config": "old", "same": "s", "was_file": "f"})
    first = workspace.checkpoint()
    remove(root / "was_file")
    write(root, {".gitignore": "config\nsame\n*.db", "config": "never saved", "was_file/x.db": "never saved"})
    restored = workspace.restore(first)
    assert (restored.complete, restored.blocked.keys()) == (False, {"config", "was_file"})
    assert (root / "config").read_text() == (root / "was_file/x.db").read_text() == "never saved"
    assert workspace.events()[-1]["payload"]["complete"] is False


def test_files_that_were_never_checkpointed_can_be_had_back(root, either):
    first = either.checkpoint()
    write(root, {"new/work": "hours"})
    restored = either.restore(first)
    assert picture(root) == {}
    either.restore(restored.previous)
    assert (root / "new/work").read_text() == "hours"


def test_an_edit_made_during_a_restore_is_kept_and_reported(root):
    write(root, {"a": "1", "b": "1"})
    first = forge.Workspace(root).checkpoint()
    write(root, {"a": "2", "b": "2"})
    workspace = forge.Workspace(root, progress=lambda doing, _: doing == "Restoring" and write(root, {"b": "3"}))
    assert list(workspace.restore(first).blocked) == ["b"]
    assert {path: content for path, (_, content) in picture(root).items()} == {"a": b"1", "b": b"3"}
    assert workspace.diff() == []


def test_a_write_through_a_mapping_that_leaves_no_trace_is_not_overwritten(root, either):
    write(root, {"a": "1"})
    first = either.checkpoint()
    with (root / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"2"
        time.sleep(2 * SETTLING_NS / 1e9)
        either.checkpoint()
        mapped[:] = b"3"
        restored = either.restore(first)
    if restored.complete:
        either.restore(restored.previous)
    assert (root / "a").read_text() == "3"


def test_nothing_is_written_through_a_link(root, workspace, tmp_path):
    write(root, {"folder/a": "mine", "file": "mine", "hard": "mine", "hidden/a": "mine"})
    first = workspace.checkpoint()
    write(tmp_path, {"outside/a": "theirs", "outside/b": "theirs"})
    outside = picture(tmp_path / "outside")
    for name in ("folder", "file", "hard", "hidden"):
        remove(root / name)
    for name, target in {"folder": "outside", "hidden": "outside", "file": "outside/a"}.items():
        (root / name).symlink_to(tmp_path / target)
    (root / "hard").hardlink_to(tmp_path / "outside/b")
    write(root, {".gitignore": "hidden"})
    assert list(workspace.restore(first).blocked) == ["hidden"]
    assert picture(tmp_path / "outside") == outside
    assert {(root / path).read_text() for path in ("folder/a", "file", "hard")} == {"mine"}


def test_the_users_repository_and_an_inherited_one_never_change(root, tmp_path, monkeypatch):
    write(root, {"a": "1"})
    git(root, "add", "-A")
    git(root, "commit", "-qm", "One")
    git(tmp_path, "init", "-q", "other")
    before = picture(root / ".git"), picture(tmp_path / "other", hidden=())
    with monkeypatch.context() as patch:
        for name, path in {
            "DIR": ".git",
            "WORK_TREE": "",
            "INDEX_FILE": "i",
            "OBJECT_DIRECTORY": ".git/objects",
        }.items():
            patch.setenv(f"GIT_{name}", str(tmp_path / "other" / path))
        workspace = forge.Workspace(root)
        workspace.checkpoint()
        write(root, {"a": "2"})
        workspace.undo()
        workspace.gc(keep_last=1, keep_days=0)
    assert (picture(root / ".git", hidden=("forge",)), picture(tmp_path / "other", hidden=())) == before
    assert_sound(workspace)


def test_a_git_directory_under_another_name_is_not_a_working_file(tmp_path):
    git(tmp_path, "init", "-q", "--separate-git-dir", tmp_path / "meta")
    assert forge.Workspace(tmp_path).checkpoint().files == 0


def test_worktrees_share_a_store_but_no_history(root, workspace, tmp_path):
    git(root, "commit", "-q", "--allow-empty", "-m", "One")
    git(root, "worktree", "add", "-q", tmp_path / "second")
    other = forge.Workspace(tmp_path / "second")
    write(other.root, {"theirs": "t"})
    theirs, mine = other.checkpoint(), workspace.checkpoint()
    workspace.gc(keep_last=1, keep_days=0)
    assert [one.revision for one in workspace.history().revisions] == [mine.revision]
    remove(other.root / "theirs")
    assert other.restore(theirs).written == ["theirs"]


def test_killed_checkpoints_do_not_fill_the_disk(root, workspace):
    workspace.checkpoint()
    write(root, {"noise": os.urandom(STREAMED_BYTES + 1)})

    def die_while_writing(doing, size):
        if size > STREAMED_BYTES / 2:
            os.kill(os.getpid(), signal.SIGKILL)

    for _ in range(3):
        assert killed(root, -1, lambda _: forge.Workspace(root, progress=die_while_writing).checkpoint())
    assert len(list(store_of(root).glob("objects/pack/tmp_*"))) == 1
    assert workspace.gc().bytes_after < 10_000


def test_a_restore_killed_at_any_write_is_finished_by_the_next_command(root, workspace, tmp_path):
    write(root, {"edited": "1", "to_folder": "1", "to_file/a": "1", "gone/a": "1"})
    (root / "gone").chmod(0o750)
    old, first = picture(root), workspace.checkpoint()
    for name in ("to_folder", "to_file", "gone"):
        remove(root / name)
    write(root, {"edited": "2", "to_folder/a": "2", "to_file": "2", "added": "2"})
    new, outcomes = picture(root), set()
    for after in itertools.count():
        copy = shutil.copytree(root, tmp_path / f"copy{after}", ignore=shutil.ignore_patterns("hooks"))
        if not killed(copy, after, lambda workspace: workspace.restore(first)):
            break
        again = forge.Workspace(copy)
        degraded = again.history().degraded
        assert degraded or picture(copy) in (old, new)
        saved = again.checkpoint()
        assert (saved.degraded, bool(saved.finished)) == (None, bool(degraded))
        outcomes.add(picture(copy) == old)
        if picture(copy) == old:
            again.undo()
        assert picture(copy) == new
    assert outcomes == {True, False}


def test_an_edit_made_after_a_kill_survives_the_finishing(root, workspace):
    write(root, {"a": "1", "b": "1"})
    first = workspace.checkpoint()
    write(root, {"a": "2", "b": "2"})

    def die(doing, size):
        if doing == "Restoring":
            os.kill(os.getpid(), signal.SIGKILL)

    assert killed(root, -1, lambda _: forge.Workspace(root, progress=die).restore(first))
    write(root, {"b": "typed later"})
    assert list(workspace.checkpoint().finished.blocked) == ["b"]
    assert {path: content for path, (_, content) in picture(root).items()} == {"a": b"1", "b": b"typed later"}


def test_a_failed_restore_is_degraded_until_a_whole_one_succeeds(root, workspace):
    write(root, {"a": "1", "big": bytes(200_000)})
    old, first = picture(root), workspace.checkpoint()
    write(root, {"a": "2", "big": "2"})
    with no_room_past(100_000), refused(Code.STORAGE_ERROR, "big", os.strerror(errno.EFBIG), "forge restore"):
        workspace.restore(first)
    assert picture(root).keys() == {"a", "big"}
    degraded = workspace.checkpoint().degraded
    assert "unfinished" in workspace.verify()[0]
    assert not {degraded.revision, degraded.previous} & set(workspace.gc(keep_last=1, keep_days=0).dropped)
    workspace.restore(first, ["a"])
    assert workspace.history().degraded == degraded
    workspace.restore(first)
    assert (workspace.history().degraded, picture(root)) == (None, old)


def test_a_damaged_object_is_found_and_never_written(root, workspace):
    noise = os.urandom(5000)
    write(root, {"a": noise})
    first = workspace.checkpoint()
    [pack] = store_of(root).glob("objects/pack/*.pack")
    pack.chmod(0o644)
    pack.write_bytes(pack.read_bytes().replace(noise[100:110], bytes(10)))
    write(root, {"a": "present"})
    assert "a is missing from the store or does not match" in workspace.verify()[0]
    with refused(Code.STORAGE_ERROR, "does not match"):
        workspace.restore(first)
    assert (root / "a").read_text() == "present"


def test_racing_checkpoints_make_one_chain(root, workspace):
    def work(number):
        write(root, {f"file{number}": "x"})
        return (workspace if number % 2 else forge.Workspace(root)).checkpoint(f"Number {number}")

    with ThreadPoolExecutor(4) as pool:
        saved = list(pool.map(work, range(12)))
    assert [event["seq"] for event in workspace.events()] == list(range(1, 13))
    assert all(workspace.files(one, [f"file{number}"]) for number, one in enumerate(saved))
    assert_sound(workspace)


def test_data_that_a_restore_uncovered_survives_later_restores_unless_it_is_named(root, either):
    write(root, {"code": "1"})
    first = either.checkpoint()
    write(root, {"code": "2"})
    either.checkpoint()
    odd = os.fsdecode(b"new/\xff.env")
    write(root, {".gitignore": "data/\n*.env", "data/set": "precious", odd: "secret"})
    either.undo()
    either.undo()
    assert either.restore(first).kept.keys() == {"data", odd, "new/"}
    assert picture(root).keys() == {"code", "data", "data/set", "new", odd}
    assert either.restore(first, ["data"]).removed == ["data/set", "data/"]
    write(root, {"data/other": "ordinary"})
    assert either.restore(first).removed == ["data/other", "data/"]


def test_a_bare_repository_is_never_rewound(root, either):
    git(root, "commit", "-q", "--allow-empty", "-m", "One")
    (root / "remote").mkdir()
    first = either.checkpoint()
    git(root, "init", "-q", "--bare", "remote")
    assert either.checkpoint().left_out == {"remote": "is a git directory"}
    git(root, "push", "-q", "./remote", "HEAD:refs/heads/pushed")
    pushed = picture(root / "remote")
    either.restore(first)
    assert picture(root / "remote") == pushed


def test_a_store_from_before_git_init_is_neither_committed_nor_cleaned(tmp_path):
    write(tmp_path, {"a": "1"})
    first = forge.Workspace(tmp_path).checkpoint()
    git(tmp_path, "init", "-q")
    git(tmp_path, "clean", "-qfd")
    git(tmp_path, "add", "-A")
    assert forge.Workspace(tmp_path).restore(first).written == ["a"]


def test_a_workspace_that_lost_its_settings_is_not_taken_for_the_one_above(root, workspace):
    write(root, {"a/.pulsing/forge.toml": "", "a/src/code": "1", "b": "1"})
    workspace.checkpoint()
    forge.Workspace(root / "a").checkpoint()
    remove(root / "a/.pulsing")
    write(root, {"b": "2"})
    forge.Workspace.around(root / "a/src").restore()
    assert ((root / "a/.pulsing/forge.toml").exists(), (root / "b").read_text()) == (True, "2")
