"""Read, Edit and Write."""

import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forge.protocol.errors import Code
from forge.tools import disk
from forge.tools.boundary import Boundary

CALLS = {"Read": {}, "Edit": {"old_string": "e", "new_string": "E", "replace_all": True}, "Write": {"content": "x"}}


@pytest.fixture
def use(runtime):
    return lambda name, path="f", **arguments: runtime.call_tool(name, {"file_path": path, **arguments})


def test_files_are_written_read_and_edited(call, root):
    path, text = root / "new/folder/é.txt", "\ufeffone\r\ntwo\r\ntwo"
    assert call("Write", file_path="new/folder/é.txt", content="").content == "created"
    path.chmod(0o750)
    (root / "link").symlink_to(path)
    assert call("Write", file_path="link", content=text).content == "overwritten"
    assert call("Read", file_path=str(path)).content == text
    assert call("Read", file_path="link", offset=2, limit=1).content == "two\r\n"
    assert "2 times" in call("Edit", file_path="link", old_string="two", new_string="2").content
    assert call("Edit", file_path="link", old_string="one\ntwo", new_string="1\n1½\ntwo").content == "ok"
    assert call("Edit", file_path="link", old_string="two", new_string="2", replace_all=True).content == "ok"
    assert path.read_bytes() == "\ufeff1\r\n1½\r\n2\r\n2".encode()
    assert path.stat().st_mode & 0o777 == 0o750
    assert (root / "link").is_symlink()
    assert os.listdir(path.parent) == ["é.txt"]


def test_the_boundary_holds_through_links(call, root):
    for name, target in {"out": "../outside", "store": ".git/forge/secret", "judge": "suites/triage"}.items():
        (root / name).symlink_to(target)
    (root / "dangling").symlink_to("../outside/new")
    before = {path: path.is_file() and path.read_bytes() for path in root.parent.rglob("*")}
    for path in ("../outside/secret", str(root.parent / "outside/secret"), "out/secret", "dangling", "store"):
        for name, arguments in CALLS.items():
            assert call(name, file_path=path, **arguments).code == Code.PERMISSION_DENIED, (name, path)
    for path in (".git/config", ".pulsing/forge.toml", "suites/triage/cases.csv", "judge/cases.csv"):
        assert call("Read", file_path=path).content == (root / path).read_text()
        for name in ("Edit", "Write"):
            assert call(name, file_path=path, **CALLS[name]).code == Code.PERMISSION_DENIED, (name, path)
    assert {path: path.is_file() and path.read_bytes() for path in root.parent.rglob("*")} == before


@pytest.mark.parametrize("name", CALLS)
def test_only_regular_files_are_touched(use, root, name):
    os.mkfifo(root / "pipe")
    (root / "folder").mkdir()
    (root / "file").touch()
    (root / "loop").symlink_to("loop")
    for path, problem in {
        "pipe": "not a regular file",
        "loop": "not a regular file",
        "folder": "is a directory",
        "file/inner": "Not a directory",
        "new/": "not the name of a file",
        "": "not the name of a file",
        "a\0b": "not the name of a file",
        "a/" * 3000 + "a": "longer than",
    }.items():
        result = use(name, path, **CALLS[name])
        assert result.is_error
        assert problem in result.content


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("swapped", ["sub", "sub/secret"])
def test_a_link_put_in_after_the_check_is_not_followed(use, root, monkeypatch, name, swapped):
    (root / "sub").mkdir()
    (root / "sub/secret").write_text("mine\n")
    check = Boundary.check

    def check_then_swap(*args, **options):
        check(*args, **options)
        (root / swapped).rename(root / "aside")
        (root / swapped).symlink_to(root.parent / swapped.replace("sub", "outside"))

    monkeypatch.setattr(Boundary, "check", check_then_swap)
    assert use(name, "sub/secret", **CALLS[name]).code in (Code.VALIDATION, Code.STORAGE_ERROR)
    assert [path.read_text() for path in (root.parent / "outside").iterdir()] == ["outside the workspace\n"]


def test_read_selects_lines_of_a_file_of_any_size(use, root):
    lines = [f"{number} é\n" for number in range(1, 300_001)]
    (root / "f").write_bytes("".join(lines).encode() + b"\xff")
    for offset, limit in ((0, 2), (1, 1), (7_000, 20_000), (299_999, 2)):
        assert use("Read", offset=offset, limit=limit).content == "".join(lines[max(offset - 1, 0) :][:limit])
    assert use("Read", offset=400_000).content == ""
    assert "not UTF-8" in use("Read", offset=300_000).content
    assert "f is larger than 2 MiB. Read fewer lines" in use("Read").content
    assert "part of f is larger than 2 MiB" in use("Read", offset=2).content
    assert use("Read", limit=0).code == use("Read", offset=-1).code == Code.VALIDATION
    assert use("Read", "none").content == "none does not exist."
    (root / "f").write_text("x" * (2 << 20))
    assert len(use("Read").content) == 2 << 20


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"caf\xe9 a", "a", "b", b"cbf\xe9 b"),
        (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\n", "x\r\ny\n", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\r\n", "\r\n", "\n", b"a\nb\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", "b\nc\n", "x\n", b"a\r\nx\nd\n"),
        (b"a\r\nb\na\nb\r\na", "a", "x\ny", b"x\r\ny\r\nb\nx\ny\nb\r\nx\ny"),
        (b"10%\r20%\nend\n", "end\n", "x\ny\n", b"10%\r20%\nx\ny\n"),
    ],
)
def test_edit_keeps_bytes_and_endings(use, root, before, old, new, after):
    (root / "f").write_bytes(before)
    assert use("Edit", old_string=old, new_string=new, replace_all=True).content == "ok"
    assert (root / "f").read_bytes() == after


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), min_size=1, max_size=12), st.data())
def test_edit_is_blind_to_the_kind_of_ending(use, root, pieces, data):
    start = data.draw(st.integers(0, len(pieces) - 1))
    text, old = ("".join(part).replace("\r", "") for part in (pieces, pieces[start : start + 3]))
    (root / "f").write_bytes("".join(pieces).encode())
    assert use("Edit", old_string=old, new_string="X\n", replace_all=True).content == "ok"
    assert (root / "f").read_bytes().decode().replace("\r\n", "\n") == text.replace(old, "X\n")


def test_refused_changes_leave_the_file(use, root):
    (root / "f").write_text(text := "baaab" + "c" * 1000)
    for old, new, everywhere, problem in (
        ("", "x", False, "is empty"),
        ("a", "a", True, "the same"),
        ("z", "x", True, "does not contain"),
        ("aa", "x", False, "2 times"),
        ("c", "x" * 100_000, True, "larger than 64 MiB"),
        ("baaab", "\ud800", False, "surrogate|unicode"),
    ):
        result = use("Edit", old_string=old, new_string=new, replace_all=everywhere)
        assert result.code == Code.VALIDATION
        assert any(part in result.content for part in problem.split("|"))
    (root / "f").chmod(0o444)
    assert use("Write", content="x").content == "f is a read-only file."
    assert use("Edit", old_string="baaab", new_string="x").content == "f is a read-only file."
    assert (root / "f").read_text() == text
    assert use("Edit", "none/f", **CALLS["Edit"]).content == "none/f does not exist."
    assert not (root / "none").exists()
    with (root / "huge").open("wb") as huge:
        huge.truncate(disk.MAX_FILE + 1)
    assert "larger than 64 MiB" in use("Edit", "huge", **CALLS["Edit"]).content


def test_a_replaced_file_keeps_its_owner_but_not_set_user_id(use, root):
    (root / "f").touch()
    owner = (12345, 12345) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(root / "f", *owner)
    (root / "f").chmod(0o4755)
    use("Write", content="x")
    found = (root / "f").stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o7777) == (*owner, 0o755)


def test_edits_at_once_from_threads_and_a_process_all_land(use, root):
    (root / "sub").mkdir()
    (root / "sub/f").write_text("end")
    program = """if True:
        import forge
        with forge.ForgeEnvironment(".").runtime() as runtime:
            print(flush=True)
            for n in range(40):
                patch = f"*** Begin Patch\\n*** Update File: f\\n+{n}\\n*** End Patch"
                runtime.call_tool("apply_patch", {"patch": patch})
    """
    with subprocess.Popen([sys.executable, "-c", program], cwd=root / "sub", stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(8) as threads:
            threads.map(lambda n: use("Edit", "sub/f", old_string="end", new_string=f"{n}\nend"), range(40, 80))
    assert sorted((root / "sub/f").read_text().split()) == sorted([*map(str, range(80)), "end"])
    assert os.listdir(root / "sub") == ["f"]


def test_a_lock_that_is_never_released_does_not_hang_a_call(runtime, use, root, monkeypatch):
    folder = os.open(root, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_SH)
    assert runtime.call_tool("Write", {"file_path": "f", "content": ""}, timeout=0.02).code == Code.DEADLINE_EXCEEDED
    monkeypatch.setattr(disk, "LOCK_SECONDS", 0)
    assert use("Write", content="").code == Code.CONFLICT
    os.close(folder)
    assert use("Write", content="").content == "created"
