"""As an ordinary user, whom permissions bind."""

import os
import shutil
import tempfile
from pathlib import Path

import pygit2
import pytest
from pygit2.enums import ConfigLevel

import forge
from tests.revisions.dying import killed
from tests.revisions.folders import picture, write

NOBODY = 65534


@pytest.fixture
def as_user():
    root = Path(tempfile.mkdtemp())

    def run(action):
        def unprivileged(workspace):
            if os.getuid() == 0:
                # The new user cannot look into root's home.
                for level in (ConfigLevel.GLOBAL, ConfigLevel.XDG):
                    pygit2.settings.search_path[level] = str(root)
                os.setgid(NOBODY)
                os.setuid(NOBODY)
            action(root, workspace)

        # Everything is imported while the interpreter's own files can still be read.
        with tempfile.TemporaryDirectory() as warm:
            forge.Workspace(warm).checkpoint()
            forge.Workspace(warm).restore()
        if os.getuid() == 0:
            os.chown(root, NOBODY, NOBODY)
        assert not killed(root, -1, unprivileged)

    yield run
    for folder, names, _ in os.walk(root):
        for name in names:
            Path(folder, name).chmod(0o700)
    shutil.rmtree(root)


def test_read_only_folders_are_restored_and_removed(as_user):
    def action(root, workspace):
        empty = workspace.checkpoint()
        write(root, {"cache/module/a": "1"})
        for path in ("cache/module/a", "cache/module", "cache"):
            (root / path).chmod(0o555)
        before, saved = picture(root), workspace.checkpoint()
        workspace.restore(empty)
        assert picture(root) == {}
        workspace.restore(saved)
        assert picture(root) == before

    as_user(action)


def test_what_cannot_be_read_is_named_and_left_alone(as_user):
    def action(root, workspace):
        empty = workspace.checkpoint()
        write(root, {"file": "1", "shut/a": "1", "listable/a": "1"})
        modes = {"file": 0o200, "shut": 0, "listable": 0o400}
        for path, mode in modes.items():
            (root / path).chmod(mode)
        assert workspace.checkpoint().left_out.keys() == workspace.restore(empty).kept.keys() == modes.keys()
        for path in modes:
            (root / path).chmod(0o700)
        saved = workspace.checkpoint()
        assert (saved.files, saved.left_out) == (3, {})

    as_user(action)
