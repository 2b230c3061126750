import functools
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from forge.protocol.errors import ForgeError
from forge.sandbox import Profile, python_paths, select
from forge.sandbox.unconfined import Unconfined


@functools.cache
def _available(name):
    try:
        return select(name)
    except ForgeError as error:
        return error.message


@pytest.fixture(params=["bwrap", "restricted"])
def sandbox(request):
    found = Unconfined() if request.param == "off" else _available(request.param)
    if isinstance(found, str):
        (pytest.fail if os.environ.get("FORGE_REQUIRE_SANDBOXES") == "1" else pytest.skip)(found)
    return found


@pytest.fixture
def folders(tmp_path):
    """Three folders with a file each: `work` is writable, `shelf` is readable and `outside` is not listed."""
    for name in ("work", "shelf", "outside"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    return tmp_path


@pytest.fixture
def profile(folders):
    return Profile(cwd=folders / "work", readable=(*python_paths(), folders / "shelf"), writable=(folders / "work",))


@pytest.fixture
def python(sandbox, profile):
    """Runs a program in the sandbox, with changes to the usual profile."""

    def run(code, **changes):
        return sandbox.run([sys.executable, "-S", "-c", code], replace(profile, **changes), timeout=30)

    return run


@pytest.fixture
def allowed(python):
    """Tries each statement in one sandbox and returns those that the system did not refuse."""

    def attempt(statements, setup="", **changes):
        code = f"""
import os
{setup}
for statement in {list(statements)!r}:
    try:
        exec(statement)
        print(statement)
    except OSError:
        pass
"""
        done = python(code, **changes)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode().splitlines()

    return attempt


@pytest.fixture
def node():
    if not (found := shutil.which("node")):
        pytest.skip("node is not installed")
    return Path(found)


def _changes(folder):
    file = f"{folder}/file"
    return [
        f"open('{file}', 'a').write('x')",
        f"open('{folder}/new', 'x')",
        f"os.mkdir('{folder}/folder')",
        f"os.symlink('file', '{folder}/symlink')",
        f"os.mkfifo('{folder}/fifo')",
        f"os.truncate('{file}', 1)",
        f"os.open('{file}', os.O_RDONLY | os.O_TRUNC)",
        f"os.chmod('{file}', 0o600)",
        f"os.chmod('{folder}', 0o700)",
        f"os.fchmod(os.open('{file}', os.O_RDONLY), 0o640)",
        f"os.chmod('file', 0o660, dir_fd=os.open('{folder}', os.O_PATH))",
        f"os.chmod('/proc/self/fd/%d' % os.open('{file}', os.O_PATH), 0o604)",
        f"os.symlink('{file}', 'alias'); os.chmod('alias', 0o666)",
        f"os.chown('{file}', os.getuid(), os.getgid())",
        f"os.lchown('{file}', os.getuid(), os.getgid())",
        f"os.fchown(os.open('{file}', os.O_RDONLY), os.getuid(), os.getgid())",
        f"os.utime('{file}')",
        f"os.utime(os.open('{file}', os.O_RDONLY), (1, 1))",
        f"os.link('{file}', 'hardlink')",
        f"os.rename('{file}', 'moved'); os.rename('moved', '{file}')",
        f"os.unlink('{file}')",
    ]


@pytest.fixture
def changes():
    """For a folder that holds `file`, a statement for each way to change something there."""
    return _changes
