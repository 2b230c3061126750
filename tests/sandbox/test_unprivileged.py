"""Run by root, the conformance suite is run once more as an ordinary user, to whom other rules apply."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
SUITE = [
    "test_reuse.py",
    "test_files.py",
    "test_network.py",
    "test_processes.py",
    "test_terminal.py",
    "test_workspace.py",
]
# These take seconds, and use no rule that the quick ones do not.
SLOW = "full_share or orphans or pytest_runs or make_builds or charged or number_of_processes or during_start_up"


def interpreter():
    """Root's own Python may be in a folder that is closed to others."""
    for program in (sys.executable, "/usr/local/bin/python3.15", "/usr/bin/python3.15"):
        check = ["sh", "-c", '"$0" -c "import sys, ssl, venv; sys.exit(sys.version_info < (3, 15))"', program]
        if subprocess.run(check, capture_output=True, cwd="/", **NOBODY).returncode == 0:
            return program
    return pytest.skip("there is no Python 3.15 or later that an ordinary user can run")


if os.geteuid() == 0:

    def test_the_suite_passes_as_an_ordinary_user(sandbox):
        with tempfile.TemporaryDirectory() as folder:
            for name in ("forge", "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
                shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, Path(folder, name))
            for file in (
                importlib.util.find_spec("py").origin,
                *map(Path(__file__).with_name, ["conftest.py", *SUITE]),
            ):
                shutil.copy(file, folder)
            os.chown(folder, NOBODY["user"], NOBODY["group"])
            done = subprocess.run(
                [
                    interpreter(),
                    "-m",
                    "pytest",
                    "-q",
                    "-k",
                    f"{sandbox.name} and not ({SLOW})",
                    "--basetemp=tmp",
                    *SUITE,
                ],
                cwd=folder,
                env={"PATH": os.environ["PATH"], "FORGE_REQUIRE_SANDBOXES": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
                capture_output=True,
                text=True,
                **NOBODY,
            )
        assert done.returncode == 0, done.stdout + done.stderr
