"""Reads and writes folders without any of Forge's code, to judge it by."""

import os
import shutil
import stat
import subprocess
from pathlib import Path


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def picture(root, hidden=(".git", ".pulsing")):
    """The mode and the content of every path."""
    found = {}
    for path in Path(root).iterdir():
        mode = path.lstat().st_mode
        if path.name in hidden:
            continue
        if stat.S_ISDIR(mode):
            found[path.name] = (mode, None)
            found |= {f"{path.name}/{below}": item for below, item in picture(path, hidden).items()}
        else:
            found[path.name] = (mode, os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
    return found


def store_of(root):
    return root / ".git/forge" if (root / ".git").is_dir() else root / ".pulsing/store"


def assert_sound(workspace, store=None):
    command = ["git", "--git-dir", store or store_of(workspace.root), "fsck", "--strict", "--full", "--no-dangling"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    complaints = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith("notice:")]
    assert (done.returncode, complaints) == (0, [])
    assert workspace.verify() == []
