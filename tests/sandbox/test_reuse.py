"""Conformance: a supervisor serves one command after another, and nothing passes between them."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from forge.sandbox import process

TURNS = 5
"""More than there are idle supervisors, so each gets a turn."""


@pytest.fixture
def shell(sandbox, profile):
    """In a folder with a hidden path, where the broker has the most to do."""
    (profile.cwd / "secret").touch()

    def run(script, **changes):
        changed = replace(profile, **{"hidden": (profile.cwd / "secret",), **changes})
        done = sandbox.run(["sh", "-c", script], changed, timeout=30)
        return (done.stdout + done.stderr).decode()

    return run


def test_a_command_inherits_nothing_from_the_one_before(shell, folders):
    look = f"umask; echo $KEPT; ls -A $HOME; cat {folders}/outside/file 2>/dev/null"
    first = shell(look)
    for _ in range(TURNS):
        script = f"umask 777; : > made; rm -f made; : > $HOME/kept; cat {folders}/outside/file"
        assert shell(script, env={"KEPT": "yes"}, readable=(folders / "outside",)) == "outside"
    assert {shell(look) for _ in range(TURNS)} == {first}


def test_the_broker_never_lends_its_capabilities(shell, profile):
    before = (profile.cwd / "file").stat().st_uid
    for _ in range(TURNS):
        assert "chown: " in shell("chown 12345 file")
    assert (profile.cwd / "file").stat().st_uid == before


def test_a_wait_for_a_named_pipe_ends_with_its_command(shell, profile):
    shell("mkfifo pipe; cat pipe & sleep 0.1")
    for _ in range(TURNS):
        shell(":")
    with pytest.raises(OSError, match="No such device"):  # nobody has it open for reading
        os.open(profile.cwd / "pipe", os.O_WRONLY | os.O_NONBLOCK)


@pytest.mark.parametrize("sandbox", ["restricted"], indirect=True)
def test_each_command_can_run_its_full_share_of_new_programs(shell):
    script = "for i in $(seq 33); do cat /bin/true > new$i; done; chmod +x new*; for i in new*; do ./$i; done; rm new*"
    assert {shell(script) for _ in range(TURNS)} == {""}


def test_commands_run_after_idle_supervisors_are_killed(shell, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # one may be killed while it clears up
    monkeypatch.setattr(process, "_launcher", launcher := process._Launcher())
    for _ in range(TURNS):
        shell(":")
    server = launcher._server.pid
    for pid in Path(f"/proc/{server}/task/{server}/children").read_text().split():
        os.kill(int(pid), signal.SIGKILL)
        while os.path.exists(f"/proc/{pid}"):
            time.sleep(0.001)
    assert shell("echo ran") == "ran\n"
