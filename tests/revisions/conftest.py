import pytest

import forge
from tests.project import git


@pytest.fixture(autouse=True)
def _no_personal_rules(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


@pytest.fixture
def root(tmp_path):
    git(tmp_path, "init", "-q", "work")
    return tmp_path / "work"


@pytest.fixture(params=[False, True], ids=["scanned", "watched"])
def either(root, request):
    with forge.Workspace(root, watch=request.param) as workspace:
        if request.param and not workspace.is_watched:
            pytest.skip("inotify cannot watch the temporary folder")
        yield workspace


@pytest.fixture
def workspace(root):
    return forge.Workspace(root)
