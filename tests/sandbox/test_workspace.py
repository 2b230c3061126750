"""Conformance: ordinary work in a writable folder that has read-only and hidden paths below it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

PROTECTED = [".git", ".git/forge", "suites/x"]


@pytest.fixture
def profile(profile):
    work = profile.cwd
    for name in (*PROTECTED, "src"):
        (work / name).mkdir(parents=True)
        (work / name / "file").write_text(name)
    (work / "secret").write_text("secret")
    (work / "frozen").write_text("frozen")
    readable = (*profile.readable, work / ".git", work / "suites/x", work / "frozen")
    return replace(profile, readable=readable, hidden=(work / ".git/forge", work / "secret"))


@pytest.fixture
def shell(sandbox, profile):
    """The output of a script that must succeed. `tools` are more paths to read."""

    def run(script, tools=(), **env):
        changed = replace(profile, readable=(*profile.readable, *tools), env=env)
        done = sandbox.run(["bash", "-euo", "pipefail", "-c", script], changed, timeout=120)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    return run


def program(name):
    if not (found := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    return Path(found)


def state(work):
    files = [work / "secret", work / "frozen"]
    files += [folder / name for top in PROTECTED for folder, _, names in (work / top).walk() for name in (".", *names)]
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in files}


def test_every_change_works_in_the_root(allowed, changes, profile):
    assert allowed(changes(profile.cwd)) == changes(profile.cwd)


SCRIPTS = {
    "mkdir -p build/a/ && echo x > build/a/y && cat build/a/y && rm -r build/ && test ! -e build": "x",
    "sed -i s/work/play/ file && cat file && echo": "play",
    "echo a > a && mv a b && mv b src/ && mv src/b c && mv c $HOME && mv $HOME/c d && cat d": "a",
    "mv src lib && echo b > lib/new && mkdir src && mv lib src && cat src/lib/new": "b",
    "ln -s target link && echo c > link && ln target hard && cat $PWD/hard": "c",
    "ln -s $PWD $HOME/way && echo d > $HOME/way/far && cat suites/../far": "d",
    "echo e > suites/beside && cd suites && cat beside": "e",
    "umask 027 && touch masked && mkdir closed && stat -c %a masked closed | xargs": "640 750",
    "echo f > log && echo g >> log && (set -C; ! echo h > log) && xargs < log": "f g",
    "echo i > kept && echo j > other && { mv -n other kept || :; } && cat kept": "i",
    "mkdir -p full/x && { rmdir full 2>&1 || :; } | grep -o 'not empty'": "not empty",
    "mkfifo pipe && { echo k > pipe & cat pipe; wait; }": "k",
    "sh -c 'echo l > /dev/stdout' > out && cat /dev/stdin < out": "l",
    "cat <(echo m) - <<< n | xargs": "m n",
    "cat <<END | wc -l\n$(seq 20000)\nEND": "20000",
    "echo o > 'näme (deleted)' && cat n*me*": "o",
    "printf '#!/bin/sh\\necho p' > run && ! ./run && chmod +x run && ./run": "p",
    "mkdir bin && cp -p /bin/echo bin/ && bin/echo q && stat -c %Y%a {,/}bin/echo | uniq -d | grep . >&2": "q",
}


def test_everyday_shell_commands_work(shell, profile):
    assert shell("\n".join(f"({script}\n)" for script in SCRIPTS)).splitlines() == list(SCRIPTS.values())
    assert not list(profile.cwd.rglob(".forge-*"))


def test_new_entries_work_when_nothing_is_hidden(sandbox, profile):
    script = "mkdir bin && cp /bin/echo bin/ && bin/echo yes > out && cat out && ! touch .git/new"
    done = sandbox.run(["sh", "-c", script], replace(profile, hidden=()), timeout=30)
    assert (done.returncode, done.stdout) == (0, b"yes\n")


@pytest.mark.parametrize("name", PROTECTED)
@pytest.mark.parametrize("way", ["{}", "new/../{}", "new/link", "/proc/self/fd/9/{}"])
def test_protected_folders_hold_by_any_way(allowed, changes, profile, name, way):
    before = state(profile.cwd)
    setup = f"os.mkdir('new'); os.symlink('../{name}', 'new/link'); os.dup2(os.open('.', os.O_PATH), 9)"
    folder = os.path.join(profile.cwd, way.format(name))
    assert allowed(changes(folder), setup) == []
    assert state(profile.cwd) == before


def test_protected_paths_keep_their_names_and_their_secrets(allowed, profile):
    before = state(profile.cwd)
    attempts = [
        attempt
        for name in (".git", ".git/", "suites", "suites/x", "secret", "frozen")
        for attempt in (
            f"os.rename('{name}', 'moved')",
            f"os.rename('{name}', 'src/moved')",
            f"os.rename('empty' if os.path.isdir('{name}') else 'file', '{name}')",
            f"os.link('{name}', 'hard')",
            f"os.unlink('{name}')",
            f"swap('empty', '{name}')",
        )
    ]
    attempts += ["open('frozen', 'a')", "open('to-frozen', 'w')", "os.truncate('to-frozen', 0)"]
    attempts += ["os.link('to-secret', 'hard', follow_symlinks=True)", "open('to-new', 'w')", "open('to-outside', 'w')"]
    attempts += [f"read({path!r})" for path in ("secret", "to-secret", ".git/forge/file", "to-store/file")]
    attempts += ["read('/dev/fd/%d' % os.open('secret', os.O_PATH))"]
    setup = """
import ctypes
os.mkdir('empty')
links = dict(frozen='frozen', secret='secret', store='.git/forge', new='.git/new', outside='../outside/new')
for name, target in links.items():
    os.symlink(target, 'to-' + name)
def read(path):
    if not open(path).read():
        raise OSError
def swap(a, b):
    if ctypes.CDLL(None).renameat2(-100, a.encode(), -100, b.encode(), 2):
        raise OSError
"""
    fine = ["read('to-frozen')", "read('.git/file')", "swap('empty', 'src')"]
    assert allowed([*attempts, *fine], setup) == fine
    assert state(profile.cwd) == before


def test_a_link_that_keeps_changing_never_leads_into_a_protected_path(python, profile):
    before = state(profile.cwd)
    done = python("""
import contextlib, os
os.mkdir("plain")
open("plain/file", "w").close()
if os.fork() == 0:
    while True:
        for target in ("plain", ".git/forge"):
            os.symlink(target, "next")
            os.rename("next", "link")
seen = set()
for step in range(10**6):
    with contextlib.suppress(OSError), open("link/file", "r+") as file:
        seen.add(file.read())
        file.truncate(0)
    if seen and step > 1000:
        break
print(seen)
""")
    assert (done.stdout, state(profile.cwd)) == (b"{''}\n", before)


def test_files_open_while_orphans_keep_ending(python):
    done = python("""
import os
if os.fork() == 0:
    while True:
        if os.fork() == 0:
            os.fork()
            os._exit(0)
        os.wait()
for _ in range(500):
    assert os.open("new", os.O_WRONLY | os.O_CREAT | os.O_EXCL) == 3
    os.close(3)
    os.unlink("new")
""")
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_running_command_sees_files_that_are_replaced_from_outside(sandbox, profile):
    with sandbox.spawn(["sh", "-c", "echo ready; read go; cat file .git/file"], profile) as process:
        process.stdout.readline()
        for name in ("file", ".git/file"):
            (profile.cwd / "draft").write_text("new ")
            (profile.cwd / "draft").replace(profile.cwd / name)
        assert process.communicate(b"\n", 30).stdout == b"new new "


def test_each_command_finds_the_paths_as_they_are_now(sandbox, profile, folders):
    late = profile.cwd / "late"

    def sees_it():
        return b"outside" in sandbox.run(["cat", "late/file"], replace(profile, readable=(late,)), timeout=30).stdout

    assert not sees_it()
    late.symlink_to(folders / "outside")
    assert sees_it()
    late.unlink()
    late.symlink_to("late")
    assert not sees_it()


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
def test_bubblewrap_has_a_private_tmp(shell, allowed, folders):
    name = f"/tmp/{folders.name}-{os.getpid()}"
    assert shell(f"mkdir {name} && echo a > {name}/b && chmod 700 {name}/b && cat {name}/b") == "a\n"
    assert not os.path.exists(name)
    mode = (folders / "outside/file").stat().st_mode
    shell(f"test ! -e {name}")
    assert allowed([f"os.symlink('{folders}/outside/file', '/tmp/link'); os.chmod('/tmp/link', 0)"]) == []
    assert (folders / "outside/file").stat().st_mode == mode


def test_git_reads_the_repository(shell, profile):
    git = [program("git"), "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "file"], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], cwd=profile.cwd, env={}, check=True)
    script = "sed -i s/work/play/ file; git status -suno; git diff | grep ^+play; git log --format=%s; ! git add file"
    assert shell(script) == " M file\n+play\nFirst\n"


def test_pytest_runs(shell):
    packages = Path(pytest.__file__).parent.parent
    script = f"echo 'def test(tmp_path): pass' > test_it.py; {sys.executable} -S -m pytest -q; ls -d .pytest_cache"
    assert "1 passed in" in shell(script, [packages], PYTHONPATH=str(packages), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def test_make_builds_a_program_that_then_runs(shell):
    program("make"), program("gcc")
    assert shell("""echo 'int puts(const char *); int main() { puts("built"); }' > a.c; make -s a; ./a""") == "built\n"
