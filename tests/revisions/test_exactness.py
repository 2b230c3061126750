"""A restore brings back exactly what a checkpoint saw."""

import os
import random
import time

import pytest

import forge
from forge.protocol.errors import Code
from forge.workspace.revisions.objects import STREAMED_BYTES
from forge.workspace.revisions.scan import MAX_DEPTH, SETTLING_NS
from tests.project import git
from tests.refusals import refused
from tests.revisions.folders import assert_sound, picture, remove, store_of, write

ODD_NAMES = [
    *("with space", "new\nline", "-dash", "é", "e\u0301", "caf\udce9", "x" * 255, "*", "back\\slash", "%41", "a:b"),
    *("git~1", "GITMOD~1", ".git ", ".git.", ".g\u200cit", ".git\udcff", "a\\.git", ".gitmodules", ".forge-partial"),
]


def round_trip(workspace):
    before, saved = picture(workspace.root), workspace.checkpoint()
    for path in workspace.root.iterdir():
        if path.name not in (".git", ".pulsing"):
            remove(path)
    assert workspace.restore(saved).complete
    assert picture(workspace.root) == before
    assert_sound(workspace)
    return saved


def test_bytes_survive_every_filter(root, workspace):
    git(root, "config", "core.autocrlf", "true")
    attributes = "* text=auto ident\n*.crlf eol=crlf\n*.utf working-tree-encoding=UTF-16\n" + "x" * 3000
    write(root, {".gitattributes": attributes, "a": "$Id: 1 $\r\nmixed\n", "b.crlf": "lf\n", "c.utf": b"\xff", "d": ""})
    round_trip(workspace)


def test_modes_links_and_empty_folders(root, workspace):
    write(root, {"secret": "s", "run": "r", "locked/file": "f"})
    (root / "empty/inside").mkdir(parents=True)
    for name, target in {"link": "secret", "dangling": "/no/where", "up": "..", ".gitmodules": "run"}.items():
        (root / name).symlink_to(target)
    for path, mode in {"secret": 0o600, "run": 0o751, "locked/file": 0o444, "locked": 0o2750, "empty": 0o700}.items():
        (root / path).chmod(mode)
    round_trip(workspace)


def test_odd_names_as_files_and_as_folders(root, workspace):
    write(root, dict.fromkeys(ODD_NAMES, '[submodule "../x"]\nurl = -u') | {f"in/{name}/f": "f" for name in ODD_NAMES})
    write(root, {"in.a": "git sorts a folder as if it ended in a slash", "in0": ""})
    assert round_trip(workspace).files == 2 * len(ODD_NAMES) + 2


@pytest.mark.parametrize("first", ["file", "folder", "link", "nothing"])
def test_each_kind_of_thing_replaces_each_other(root, either, first):
    def make(kind):
        remove(root / "thing")
        write(root, {"file": {"thing": "1"}, "folder": {"thing/a/b": "2"}}.get(kind, {}))
        if kind == "link":
            (root / "thing").symlink_to("elsewhere")

    make(first)
    before, saved = picture(root), either.checkpoint()
    for kind in ("file", "folder", "link", "nothing"):
        make(kind)
        changed = picture(root)
        restored = either.restore(saved)
        assert picture(root) == before
        either.restore(restored.previous)
        assert picture(root) == changed


def test_a_same_size_edit_with_its_mtime_put_back_is_seen(root, either):
    write(root, {"a": "one"})
    time.sleep(2 * SETTLING_NS / 1e9)
    first, status = either.checkpoint(), (root / "a").stat()
    write(root, {"a": "two"})
    os.utime(root / "a", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [change.path for change in either.diff(first, either.checkpoint())] == ["a"]


def test_a_revision_is_a_commit_that_git_can_read(root, workspace):
    write(root, {"docs/a.md": "text"})
    saved = workspace.checkpoint("First")
    assert git(store_of(root), "show", f"{saved}:files/docs/a.md") == "text"
    assert (
        git(store_of(root), "log", "--all", "--format=%s %(trailers:key=Manifest)")
        == f"First Manifest: {saved.manifest}"
    )


def test_nothing_changed_makes_no_revision_unless_it_is_named(root, either):
    write(root, {"a": "1"})
    first = either.checkpoint()
    write(root, {"a": "1"})
    again, named = either.checkpoint(), either.checkpoint("Named")
    assert (again.revision, again.created) == (first.revision, False)
    assert (named.created, named.manifest) == (True, first.manifest)


def test_a_folder_without_a_repository_works_and_hides_its_store(tmp_path):
    write(tmp_path, {"plain/a": "1"})
    workspace = forge.Workspace(tmp_path / "plain")
    assert round_trip(workspace).files == 1
    assert not workspace.checkpoint().created


def test_large_files_are_streamed_and_stored_once(root, workspace):
    noise = random.Random(1).randbytes(STREAMED_BYTES + 1)
    write(root, {"noise": noise, "copy": noise, "text": b"line\n" * (STREAMED_BYTES // 4)})
    round_trip(workspace)
    assert sum(pack.stat().st_size for pack in store_of(root).glob("objects/pack/*")) < 1.1 * len(noise)


def test_what_cannot_be_saved_is_named_and_left_alone(root, either):
    write(root, {".pulsing/revisions.toml": "max_file_mb = 0.001", "grows": "small"})
    first = either.checkpoint()
    deep = "d/" * (MAX_DEPTH + 1)
    write(root, {"grows": "x" * 2000, "big": "y" * 2000, ".GIT/config": "c", f"{deep}file": "f"})
    os.mkfifo(root / "pipe")
    before, second = picture(root), either.checkpoint()
    assert second.left_out.keys() == {"grows", "big", "pipe", ".GIT", deep[:-1]}
    assert "max_file_mb" in second.left_out["big"]
    assert either.checkpoint().left_out == second.left_out
    restored = either.restore(first)
    assert (list(restored.blocked), picture(root)) == (["grows"], before)
    write(root, {"big": "now small"})
    either.restore(second)
    assert (root / "big").read_text() == "now small"


def test_some_paths_are_restored_and_the_rest_stays(root, workspace):
    write(root, {"a/x": "1", "a/y": "1", "ab": "1", "gone/f": "1", "gone/g": "1"})
    saved = workspace.checkpoint()
    remove(root / "gone")
    write(root, {"a/x": "2", "a/new": "2", "ab": "2", "added/f": "2", "added/g": "2"})
    workspace.restore(saved, ["a/", root / "gone/f", "added/f"])
    files = {path: content for path, (_, content) in picture(root).items() if content}
    assert files == {"a/x": b"1", "a/y": b"1", "ab": b"2", "gone/f": b"1", "added/g": b"2"}


@pytest.mark.parametrize("path", ["../outside", ".git/config", "", "nul\0", "misspelt"])
def test_a_bad_path_changes_nothing(root, workspace, path):
    write(root, {"a": "1"})
    saved = workspace.checkpoint()
    write(root, {"a": "2"})
    with refused(Code.VALIDATION, path):
        workspace.restore(saved, ["a", path])
    assert (root / "a").read_text() == "2"


def test_undo_steps_back_through_edits_checkpoints_and_restores(root, workspace):
    def undo():
        workspace.undo()
        return (root / "a").read_text()

    saved = {}
    for text in "123":
        write(root, {"a": text})
        saved[text] = workspace.checkpoint()
    workspace.restore(saved["1"])
    write(root, {"a": "unsaved"})
    assert [undo(), undo(), undo()] == ["1", "3", "2"]
    write(root, {"a": "another way"})
    assert [undo(), undo()] == ["2", "1"]
    with refused(Code.CONFLICT, "nothing earlier"):
        undo()


def test_a_target_reads_from_a_revision_as_from_working_files(root, workspace):
    write(root, {"prompts/a.md": "old", "prompts/.env": "KEY=1", "prompts/b.txt": "b", "other": "o"})
    (root / "linked").symlink_to("prompts")
    saved = workspace.checkpoint()
    write(root, {"prompts/a.md": "new"})
    assert {path: file.data for path, file in workspace.files(saved, ["prompts/*.md"]).items()} == {
        "prompts/a.md": b"old"
    }
    assert workspace.files(saved, ["prompts"]).keys() == {"prompts/a.md", "prompts/b.txt"}
    assert workspace.files(saved, ["absent"]) == {}
    with refused(Code.VALIDATION, "symbolic link"):
        workspace.files(saved, ["linked/a.md"])
