"""apply_patch's effect on files."""

import errno
import os
import shutil

import pytest

from forge.protocol.errors import Code, ForgeError
from forge.tools import disk
from forge.tools.patch import apply, applying


def patch_of(*lines):
    return "\n".join(("*** Begin Patch", *lines, "*** End Patch"))


def tree(folder):
    """Every file's bytes, every link's target, and None for each directory."""
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else path.read_bytes()
        if path.is_file()
        else None
        for path in folder.rglob("*")
    }


@pytest.fixture
def here(root):
    (root / "here").mkdir()
    (root / "here/a").write_text("one\n")
    (root / "here/b").write_text("two\n")
    return root / "here"


@pytest.fixture
def run(runtime, here):
    return lambda *lines: apply(patch_of(*lines), str(here), runtime.ground.boundary)


def test_a_patch_changes_everything_or_nothing(call, root):
    (root / "cart.py").write_bytes(b"\xef\xbb\xbfdef total():\r\n    return n\r\n")
    (root / "cart.py").chmod(0o751)
    (root / "old").write_text("old\n")
    (root / "out").symlink_to("../outside")
    (root / "secret").symlink_to("../outside/secret")
    (root / "judge").symlink_to("suites/triage")
    sections = (
        *("*** Delete File: old", "*** Update File: cart.py", "*** Move to: shop/basket.py", "@@ def total():"),
        *("-    return n", "+    return round(n)", "*** Add File: notes/todo", "+check"),
    )
    before = tree(root.parent)
    for path in (
        *("../outside/secret", "out/secret", "out/new", str(root.parent / "new"), ".git/config", ".git/forge/secret"),
        *(".pulsing/forge.toml", "suites/triage/cases.csv", "judge/cases.csv", "nowhere/../.git/hooks/pre-commit"),
    ):
        for last in (
            (f"*** Add File: {path}", "+x"),
            (f"*** Delete File: {path}",),
            (f"*** Update File: {path}", "+x"),
            ("*** Update File: notes/todo", f"*** Move to: {path}", "+x"),
        ):
            assert call("apply_patch", patch=patch_of(*sections, *last)).code == Code.PERMISSION_DENIED, last
    assert call("apply_patch", patch=patch_of("*** Add File: secret", "+x")).code == Code.PERMISSION_DENIED
    assert tree(root.parent) == before

    result = call("apply_patch", command=["apply_patch", patch_of(*sections)])
    assert result.content == "Success. Updated the following files:\nA notes/todo\nM shop/basket.py\nD old\n"
    assert tree(root / "shop") == {"basket.py": b"\xef\xbb\xbfdef total():\r\n    return round(n)\r\n"}
    assert (root / "shop/basket.py").stat().st_mode & 0o777 == 0o751
    assert tree(root / "notes") == {"todo": b"check\n"}
    assert not [*root.glob("old"), *root.glob("cart.py"), *root.glob(".forge-*")]


def test_the_public_scenarios(call, root, public_data):
    scenarios = sorted(path.parent for path in public_data.glob("apply_patch/*/patch.txt"))
    assert len(scenarios) == 24
    furniture = {path.name for path in root.iterdir()}
    for scenario in scenarios:
        if (scenario / "input").exists():
            shutil.copytree(scenario / "input", root, dirs_exist_ok=True, copy_function=shutil.copyfile)
        result = call("apply_patch", patch=(scenario / "patch.txt").read_bytes().decode())
        (found := root.parent / scenario.name).mkdir()
        for path in [path for path in root.iterdir() if path.name not in furniture]:
            path.rename(found / path.name)
        number = int(scenario.name[:3])
        assert result.is_error == (number in (5, 6, 7, 8, 9, 12, 13, 15)), (scenario.name, result.content)
        if number == 15:
            assert tree(found) == {}
        else:
            files = {path: data for path, data in tree(found).items() if data is not None}
            assert files == {path: data for path, data in tree(scenario / "expected").items() if data is not None}


def test_the_patch_has_three_spellings_and_must_be_asked_for(runtime, root):
    for number, spell in enumerate(
        (
            lambda text: {"patch": text, "input": None},
            lambda text: {"input": text},
            lambda text: {"command": ["applypatch", text]},
        )
    ):
        assert not runtime.call_tool("apply_patch", spell(patch_of(f"*** Add File: {number}"))).is_error
        assert (root / str(number)).read_bytes() == b""
    text = patch_of("*** Add File: new")
    for arguments, problem in (
        ({"command": [text]}, "bare patch"),
        ({"command": ["ls", text]}, "one patch"),
        ({"command": ["apply_patch", text, "x"]}, "one patch"),
        ({"command": text}, "one patch"),
        ({"patch": text, "input": text}, "only 'patch'"),
        ({"patch": text, "force": True}, "force"),
        ({}, "'patch' is missing"),
    ):
        result = runtime.call_tool("apply_patch", arguments)
        assert result.code == Code.VALIDATION
        assert problem in result.content
    assert not (root / "new").exists()


def test_the_example_that_models_are_taught_works(runtime, root):
    (root / "app").mkdir()
    (root / "app/cart.py").write_text("def total(items):\n    n = 0\n    return n\n")
    (root / "old.txt").touch()
    description = next(schema.description for schema in runtime.schemas() if schema.name == "apply_patch")
    assert not runtime.call_tool("apply_patch", {"patch": description.split("\n\n")[1]}).is_error
    assert tree(root / "app") == {"basket.py": b"def total(items):\n    n = 0\n    return round(n, 2)\n"}


def test_later_sections_see_earlier_ones(run, here):
    result = run(
        *("*** Add File: c", "+1", "*** Update File: c", "+2", "*** Update File: a", "*** Move to: b", "+3"),
        *("*** Update File: b", "-one", "*** Add File: d", "*** Delete File: d", "*** Add File: a/inner", "+4"),
    )
    assert tree(here) == {"a": None, "a/inner": b"4\n", "b": b"3\n", "c": b"1\n2\n"}
    assert result.content.splitlines()[1:] == ["A c", "A a/inner", "M b", "D d"]


@pytest.mark.parametrize("same", ["a", "./a", "../here/a", "link", "loop/a"])
def test_a_move_onto_itself_loses_nothing(run, here, same):
    (here / "link").symlink_to("a")
    (here / "loop").symlink_to(".")
    run("*** Update File: a", f"*** Move to: {same}", " one", "+more")
    assert tree(here) == {"a": b"one\nmore\n", "b": b"two\n", "link": "a", "loop": "."}


@pytest.mark.parametrize(
    ("lines", "changed"),
    [
        (("*** Update File: link", "+x"), {"a": b"one\nx\n", "link": "a"}),
        (("*** Add File: link", "+x"), {"a": b"x\n", "link": "a"}),
        (("*** Update File: link", "*** Move to: link", "+x"), {"a": b"one\nx\n", "link": "a"}),
        (("*** Update File: link", "*** Move to: c", "+x"), {"c": b"one\nx\n"}),
        (("*** Update File: link", "*** Move to: a", "+x"), {"a": b"one\nx\n"}),
        (("*** Delete File: link",), {}),
        (("*** Delete File: link", "*** Add File: link", "+x"), {"link": b"x\n"}),
    ],
)
def test_writes_follow_a_link_and_removals_take_the_link(run, here, lines, changed):
    before = tree(here)
    (here / "link").symlink_to("a")
    run(*lines)
    assert tree(here) == before | changed


def test_a_link_out_of_the_workspace_can_give_way_to_a_directory(run, here, root):
    (here / "out").symlink_to(root.parent / "outside")
    run("*** Delete File: out", "*** Add File: out/secret", "+mine")
    assert tree(here / "out") == {"secret": b"mine\n"}
    assert tree(root.parent / "outside") == {"secret": b"outside the workspace\n"}


def test_impossible_sections_change_nothing(run, here, monkeypatch):
    (here / "folder").mkdir()
    (here / "latin").write_bytes(b"caf\xe9\n")
    (here / "loop").symlink_to("loop")
    os.mkfifo(here / "pipe")
    (here / "b").chmod(0o444)
    monkeypatch.setattr(applying, "MAX_READ", 20)
    before = tree(here)
    for lines, problem in (
        (("*** Update File: none", "+x"), "none does not exist"),
        (("*** Delete File: none",), "none does not exist"),
        (("*** Delete File: a", "*** Delete File: a"), "a does not exist"),
        (("*** Delete File: a", "*** Update File: a", "+x"), "a does not exist"),
        (("*** Delete File: folder",), "is a directory"),
        (("*** Add File: folder",), "is a directory"),
        (("*** Add File: new",), "is a directory"),
        (("*** Add File: new/file/deeper",), "needs a directory"),
        (("*** Add File: a/deeper",), "Not a directory"),
        (("*** Add File: other/",), "not the name of a file"),
        (("*** Add File: a\0b",), "not the name of a file"),
        (("*** Add File: loop",), "loop of symbolic links"),
        (("*** Update File: latin", "+x"), "not UTF-8"),
        (("*** Update File: pipe", "+x"), "not a regular file"),
        (("*** Update File: b", "+x"), "read-only"),
        (("*** Delete File: b",), "read-only"),
        (("*** Update File: a", "-absent"), "a does not have these lines:\nabsent"),
        (("*** Update File: a", "+x") * 5, "sum of the files"),
    ):
        with pytest.raises((ForgeError, NotADirectoryError), match=problem):
            run("*** Add File: new/file", *lines)
        assert tree(here) == before


@pytest.mark.parametrize("hard_links", [True, False])
@pytest.mark.parametrize("step", ["fsync", "mkdir", "rename"])
def test_a_failure_at_any_late_step_is_undone(run, here, monkeypatch, step, hard_links):
    lines = ("*** Update File: a", "+x", "*** Add File: new/deep/c", "*** Delete File: b", "*** Add File: d")
    before, inode, real = tree(here), (here / "a").stat().st_ino, getattr(os, step)
    countdown = iter(())

    def failing(*args, **options):
        if next(countdown, False):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*args, **options)

    def unsupported(name, *_, src_dir_fd, **__):
        os.lstat(name, dir_fd=src_dir_fd)
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, step, failing)
    if not hard_links:
        monkeypatch.setattr(os, "link", unsupported)
    for successes in range({"fsync": 3, "mkdir": 2, "rename": 4 if hard_links else 5}[step]):
        countdown = iter([False] * successes + [True])
        with pytest.raises(OSError, match="No space"):
            run(*lines)
        assert tree(here) == before
        assert (here / "a").stat().st_ino == inode
    run(*lines)
    assert tree(here) == {"a": b"one\nx\n", "d": b"", "new": None, "new/deep": None, "new/deep/c": b""}


def test_a_name_too_long_for_the_disk_is_undone(run, here):
    before = tree(here)
    with pytest.raises(OSError, match="too long"):
        run("*** Delete File: a", "*** Add File: b", f"*** Add File: new/{'n' * 300}")
    assert tree(here) == before


def test_a_folder_swapped_for_a_link_after_the_check_leads_nowhere(run, here, root, monkeypatch):
    (here / "sub").mkdir()
    (here / "sub/secret").write_text("mine\n")
    commit = disk.commit

    def swap_first(changes):
        shutil.rmtree(here / "sub")
        (here / "sub").symlink_to(root.parent / "outside")
        commit(changes)

    monkeypatch.setattr(disk, "commit", swap_first)
    with pytest.raises(NotADirectoryError):
        run("*** Delete File: a", "*** Delete File: sub/secret")
    assert tree(root.parent / "outside") == {"secret": b"outside the workspace\n"}
    assert (here / "a").exists()
