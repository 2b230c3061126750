"""Conformance: what a command can read and change."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from forge.sandbox import Profile, python_paths


def snapshot(folder):
    return {path: (path.stat().st_ctime_ns, path.stat().st_mode) for path in (folder, *folder.iterdir())}


@pytest.mark.parametrize("name", ["shelf", "outside"])
def test_nothing_changes_outside_the_writable_paths(allowed, changes, folders, name):
    folder = folders / name
    before = snapshot(folder)
    attributes = [
        f"os.setxattr('{folder}/file', 'user.a', b'1')",
        f"os.setxattr(os.open('{folder}/file', os.O_RDONLY), 'user.a', b'1')",
        f"import fcntl; fcntl.ioctl(os.open('{folder}/file', os.O_RDONLY), 0x40086602, bytes(8))",  # chattr
    ]
    assert allowed([*attributes, *changes(folder)]) == []
    assert snapshot(folder) == before


def test_a_single_system_file_can_be_read_and_not_changed(allowed, changes, sandbox, folders, monkeypatch):
    folder = folders / "outside"
    monkeypatch.setattr(sandbox, "system", (*sandbox.system, str(folder / "file")))
    before, reading = snapshot(folder), f"assert open('{folder}/file').read() == 'outside'"
    assert allowed([reading, *changes(folder)]) == [reading]
    assert snapshot(folder) == before


def test_the_same_changes_work_in_a_writable_path(allowed, changes, folders):
    assert allowed(changes(folders / "work")) == changes(folders / "work")


def test_modes_and_times_set_inside_are_the_ones_asked_for(sandbox, profile):
    script = "chmod 750 file && touch -d @86400 file && cp -p file copy && mkdir out && tar c copy | tar x -C out"
    done = sandbox.run(["sh", "-c", script], profile, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")
    status = (profile.cwd / "out/copy").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o750, 86400)


def test_only_listed_paths_can_be_read(allowed, folders):
    (folders / "outside/file").chmod(0o600)
    (folders / "work/alias").symlink_to(folders / "outside/file")
    refused = ["open('../outside/file')", "os.listdir('../outside')", "open('alias')"]
    assert allowed([*refused, "open('../shelf/file')"]) == ["open('../shelf/file')"]


def test_the_environment_is_only_what_was_given(python, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    done = python(
        "import os; print(*sorted(set(os.environ) - {'PWD', 'GIT_CONFIG_NOSYSTEM'}), os.environ['A'])",
        env={"A": "b c=d"},
    )
    assert done.stdout == b"A HOME LANG PATH TMPDIR b c=d\n"


def test_variables_do_not_reach_the_programs_that_build_the_sandbox(sandbox, profile, folders):
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folders / "outside/trace")}
    sandbox.run(["true"], replace(profile, env=env), timeout=30)
    assert os.listdir(folders / "outside") == ["file"]


def test_no_descriptor_is_inherited(allowed):
    assert allowed((f"os.fstat({fd})" for fd in range(2, 64)), ports=(1,)) == ["os.fstat(2)"]


def test_the_parents_environment_and_memory_are_out_of_reach(allowed):
    parent = os.getpid()
    files = [f"open('/proc/{parent}/{name}', 'rb').read(1)" for name in ("environ", "cmdline", "maps")]
    assert allowed([*files, f"open('/proc/{parent}/mem')", f"os.listdir('/proc/{parent}/cwd')"]) == []


def test_home_is_a_private_scratch_folder_that_is_removed(python):
    done = python("""
import os, tempfile
home = os.path.expanduser("~")
assert home == tempfile.gettempdir() and os.listdir(home) == []
os.makedirs(home + "/locked/deep")
os.chmod(home + "/locked", 0)
print(home, end="")
""")
    assert (done.returncode, done.stderr) == (0, b"")
    assert Path(done.stdout.decode()).is_absolute()
    assert not os.path.exists(done.stdout)


def test_the_most_specific_path_wins(allowed, profile, folders):
    project = folders / "shelf/src/project"
    (project / ".venv").mkdir(parents=True)
    for file in (project / "answers", project / ".venv/module", folders / "shelf/key"):
        file.write_text("text")
    fine = [f"open('{project}/.venv/module')", "open('../shelf/file')", "os.listdir('../shelf')"]
    refused = [f"open('{project}/answers')", "open('../shelf/key')", f"open('{project}/new', 'x')"]
    readable, hidden = (*profile.readable, project / ".venv"), (project, folders / "shelf/key", folders / "absent")
    assert allowed([*fine, *refused], readable=readable, hidden=hidden) == fine


def test_protected_paths_hold_inside_a_writable_folder(allowed, changes, profile):
    for name in ("meta/store", "suite", "src"):
        (profile.cwd / name).mkdir(parents=True)
        (profile.cwd / name / "file").write_text("text")
    fine = ["open('src/new', 'x')", "open('file', 'w')", "open('suite/file')"]
    refused = ["open('meta/store/file')", "os.rename('meta', 'other')", "os.rename('suite', 'src/suite')"]
    paths = {"readable": (*profile.readable, profile.cwd / "suite"), "hidden": (profile.cwd / "meta/store",)}
    assert allowed([*fine, *refused, *changes("suite")], **paths) == fine


def test_a_path_given_through_links_is_seen_by_that_name(allowed, profile, folders):
    (folders / "second").symlink_to("outside")
    (folders / "first link").symlink_to(folders / "second")
    reads = [f"open('{folders}/first link/file')"]
    assert allowed(reads, readable=(*profile.readable, folders / "first link")) == reads


def test_another_virtual_environment_runs_with_its_project_hidden(sandbox, folders):
    project = folders / "outside"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (next(project.glob(".venv/lib/*/site-packages")) / "installed.py").write_text("print('imported')")
    program = project / ".venv/bin/python"
    profile = Profile(cwd=folders / "work", readable=(folders / "work", *python_paths(program)), hidden=(project,))
    done = sandbox.run([program, "-c", f"import installed; open('{project}/file')"], profile, timeout=30)
    assert (done.returncode, done.stdout) == (1, b"imported\n")
