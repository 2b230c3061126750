import pytest

from tests.sessions.agents import furnished


@pytest.fixture
def place(tmp_path, model):
    return furnished(tmp_path / "project", model.url)
