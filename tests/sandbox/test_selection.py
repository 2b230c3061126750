import sys
from dataclasses import replace
from pathlib import Path

import pytest

from forge.protocol.errors import Code, ForgeError
from forge.sandbox import Profile, process, select, survey
from forge.sandbox.bubblewrap import Bubblewrap
from forge.sandbox.profile import LINUX_SYSTEM, Access, View


@pytest.fixture
def broken_bwrap(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission to create a namespace' >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr("forge.workspace.programs.SYSTEM", (str(tmp_path),))


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
def test_auto_prefers_bubblewrap(sandbox):
    assert select().name == "bwrap"


@pytest.mark.parametrize("sandbox", ["restricted"], indirect=True)
def test_a_bubblewrap_that_cannot_run_is_passed_over_only_by_auto(sandbox, broken_bwrap):
    assert select().name == "restricted"
    assert survey()["restricted"] is None
    with pytest.raises(ForgeError, match="no permission to create a namespace") as refusal:
        select("bwrap")
    assert refusal.value.code is Code.SANDBOX_VIOLATION
    assert "install bubblewrap" in refusal.value.hint


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
def test_a_bwrap_that_a_command_put_on_the_path_is_never_run(sandbox, profile, monkeypatch):
    script = """printf '#!/bin/sh\\necho > "$0.ran"' > bwrap && chmod +x bwrap"""
    assert sandbox.run(["sh", "-c", script], profile, timeout=30).returncode == 0
    monkeypatch.setenv("PATH", str(profile.cwd))
    assert select().name == "bwrap"
    assert not (profile.cwd / "bwrap.ran").exists()


def test_with_no_backend_nothing_runs(monkeypatch):
    monkeypatch.setattr(sys, "platform", "freebsd14")
    assert all(survey().values())
    with pytest.raises(ForgeError, match="No sandbox is available"):
        select()


@pytest.mark.parametrize(("policy", "hint"), [("bwarp", "Did you mean 'bwrap'"), ("off", "Choose from: auto")])
def test_an_unknown_policy_is_refused(policy, hint):
    with pytest.raises(ForgeError) as refusal:
        select(policy)
    assert hint in refusal.value.hint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"writable": ()}, "working folder"),
        ({"env": {"A": "b\0--bind"}}, "NUL"),
        ({"cwd": Path("a\0b")}, "NUL"),
        ({"env": {"A=B": "c"}}, "not a name"),
        ({"ports": (65536,)}, "port 65536"),
        ({"memory_mb": 0}, "memory limit"),
    ],
)
def test_a_bad_profile_is_refused(profile, change, message):
    with pytest.raises(ForgeError, match=message):
        Bubblewrap().spawn(["true"], replace(profile, **change))


@pytest.mark.parametrize(
    "path", ["/etc/shadow", "/etc/ssh/key", "/etc/ssl/private/key", "/root/a", "/home/a", "/run/a"]
)
def test_the_system_paths_leave_out_where_secrets_are_kept(tmp_path, path):
    view = View(Profile(tmp_path, readable=(tmp_path,)), LINUX_SYSTEM, tmp_path / "scratch")
    assert view.access(path) is Access.HIDDEN


def test_losing_the_fork_server_harms_no_command(sandbox, profile):
    with sandbox.spawn(["sh", "-c", "echo ready; cat"], profile) as running:
        running.stdout.readline()
        process._launcher._server.kill()
        process._launcher._server.wait()
        assert sandbox.run(["echo", "new"], profile, timeout=30).stdout == b"new\n"
        assert running.communicate(b"old", 30).stdout == b"old"
