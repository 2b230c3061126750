"""What an agent leaves in a folder on PATH never runs outside the sandbox."""

import os
import subprocess

import pytest

from forge import ForgeEnvironment, Workspace
from forge.workspace.controller import find_controller
from forge.workspace.programs import trusted_path
from forge_evolution.signatures import _keygen
from tests.project import Project
from tests.tools.processes import eventually
from tests.web.serving import Server

PROGRAMS = ("git", "ssh", "ssh-keygen", "forge-evolution", "browse")


@pytest.fixture
def planted(project, tmp_path, monkeypatch):
    """The file that appears if any of them runs."""
    project.create().write({"src/app.py": ""})
    script = f"#!/bin/sh\necho $0 >> {tmp_path / 'ran'}"
    with ForgeEnvironment(project.root).runtime() as runtime:
        command = f"mkdir bin; for name in {' '.join(PROGRAMS)}; do echo '{script}' > bin/$name; done; chmod +x bin/*"
        assert not runtime.call_tool("Bash", {"command": command}).is_error
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:bin:{os.environ['PATH']}")
    subprocess.run(["git"], check=True)
    (tmp_path / "ran").unlink()
    return tmp_path / "ran"


def test_no_verb_runs_the_projects_git(project, planted):
    for words in (["status"], ["checkpoint"], ["gc"], ["tool", "call", "Bash", '{"command": "true"}']):
        Project(project.root / "src").forge(*words)
    Workspace(project.root).checkpoint()
    assert not planted.exists()


def test_the_controller_and_ssh_keygen_come_from_outside_the_project(project, planted, monkeypatch):
    monkeypatch.setenv("FORGE_CONTROLLER", "forge-evolution")
    assert find_controller() != str(project.root / "bin/forge-evolution")
    assert _keygen("verify").returncode and not planted.exists()


def test_the_browser_comes_from_outside_the_project(project, planted, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/browse").write_text(f"#!/bin/sh\ntouch {tmp_path / 'opened'}\n")
    (tmp_path / "own/browse").chmod(0o755)
    with Server(project.root, "ui", {"BROWSER": "browse", "PATH": f"{os.environ['PATH']}:{tmp_path / 'own'}"}):
        eventually(lambda: planted.exists() or (tmp_path / "opened").exists())
    assert not planted.exists()


def test_a_link_into_or_out_of_the_project_is_passed_over_and_the_rest_keeps_its_order(project, tmp_path, monkeypatch):
    project.create()
    (tmp_path / "alias").symlink_to(project.root)
    (project.root / "out").symlink_to("/usr")
    entries = ["/opt/b", tmp_path / "alias/bin", tmp_path / "alias/out/bin", project.root / "out/bin", "", "/opt/a"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, entries)))
    assert trusted_path(project.root).split(os.pathsep)[:3] == ["/opt/b", "/opt/a", "/usr/local/bin"]
