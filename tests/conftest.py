import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from forge.sandbox import survey
from tests.mock_model import MockModel
from tests.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and every command that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the repository does not ship."""
    if not (folder := os.environ.get("FORGE_TEST_DATA")):
        pytest.skip("FORGE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """Settings of the person or the CI job that runs the tests must not reach Forge."""
    for name in list(os.environ):
        own = name.startswith(("FORGE_TEST_", "FORGE_REQUIRE_"))
        if name.startswith(("FORGE_", "GITHUB_", "OPENAI_", "ANTHROPIC_")) and not own:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def sandboxes():
    return survey()


@pytest.fixture(params=["bwrap", "restricted"])
def each_sandbox(request, monkeypatch, sandboxes):
    if (reason := sandboxes[request.param]) and not os.environ.get("FORGE_REQUIRE_SANDBOXES"):
        pytest.skip(reason)
    monkeypatch.setenv("FORGE_SANDBOX", request.param)
    return request.param


@pytest.fixture
def model():
    with MockModel() as mock:
        yield mock


@pytest.fixture
def project(tmp_path, model):
    return Project(tmp_path / "project", model.url)
