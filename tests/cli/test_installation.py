"""Forge as a user installs it, away from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.nodes import worker
from tests.project import BIN, Project, git

CHECKOUT = Path(__file__).parents[2]


def uv(*arguments, cwd):
    done = subprocess.run([BIN / "uv", "--quiet", *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def environment(folder, *requirements):
    uv("venv", "--python", sys.executable, folder, cwd=folder.parent)
    uv("pip", "install", "--python", folder, *requirements, cwd=folder.parent)
    return folder / "bin"


def demo(forge, folder, **env):
    env = {**os.environ, "PATH": os.defpath, **env}
    return subprocess.run([forge, "demo"], cwd=folder, capture_output=True, text=True, env=env)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working files as a repository of their own, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("forge", "evolution", "suites", ".pulsing-template"):
        shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git(folder, "init", "-q")
    Project(folder).commit()
    return folder


def test_the_demo_runs_from_wheels_with_the_controller_in_an_environment_of_its_own(source, tmp_path):
    uv("build", "--all-packages", "--out-dir", tmp_path, cwd=source)
    (core,), (controller,) = (list(tmp_path.glob(f"pulsing_forge{name}-*.whl")) for name in ("", "_evolution"))
    forge = environment(tmp_path / "app", core) / "forge"
    alone = demo(forge, tmp_path)
    assert (alone.returncode, "pip install" in alone.stderr) == (3, True)
    separate = environment(tmp_path / "controller", core, controller) / "forge-evolution"
    done = demo(forge, tmp_path, FORGE_CONTROLLER=str(separate))
    assert done.returncode == 0, done.stderr
    assert "Verified" in done.stdout

    # Pulsing is added by the very command that Forge prints.
    without = subprocess.run([forge, "worker", "--listen", "127.0.0.1:0"], capture_output=True, text=True)
    assert without.returncode == 3
    uv(*shlex.split(without.stderr.partition("Run: uv ")[2]), cwd=tmp_path)
    with worker(tmp_path, forge=forge, env={"FORGE_CONTROLLER": str(separate)}) as node:
        assert node.said["actors"] == ["forge/evaluator"]


def test_the_demo_runs_from_a_git_url(source, tmp_path):
    url = f"git+file://{source}"
    installed = environment(tmp_path / "app", url, f"{url}#subdirectory=evolution")
    done = demo(installed / "forge", tmp_path)
    assert done.returncode == 0, done.stderr
