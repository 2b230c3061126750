"""One suite, run through each way that a host can reach the tools."""

import os
from contextlib import ExitStack

import pytest

from forge import ForgeEnvironment, LocalToolSession
from forge.sandbox import survey
from tests.project import git
from tests.tools.ways import WAYS

CONFIG = """\
[targets.triage]
paths = ["prompts"]
suite = "suites/triage"
policy = ".pulsing/policies/triage.toml"
"""


@pytest.fixture(scope="session")
def _backends():
    return survey()


@pytest.fixture(params=["bwrap", "restricted"])
def backend(request, _backends):
    if reason := _backends[request.param]:
        (pytest.fail if os.environ.get("FORGE_REQUIRE_SANDBOXES") == "1" else pytest.skip)(reason)
    return request.param


def furnish(folder):
    """A workspace, `work`, with one of each thing that is protected, beside a folder that is out of reach."""
    root = folder / "work"
    root.mkdir()
    git(root, "init", "-q")
    files = {
        "work/.pulsing/forge.toml": CONFIG,
        "work/.pulsing/policies/triage.toml": 'rule = "improve"\n',
        "work/suites/triage/cases.csv": "text,label\nthing,red\n",
        "work/.git/forge/secret": "in the store\n",
        "outside/secret": "outside the workspace\n",
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return root


@pytest.fixture
def root(tmp_path):
    return furnish(tmp_path)


@pytest.fixture
def host():
    return LocalToolSession()


@pytest.fixture
def runtime(root, host):
    """In process only: for what does not depend on the way in."""
    with ForgeEnvironment(root, session=host).runtime() as opened:
        yield opened


@pytest.fixture(params=WAYS)
def connect(request, root, host, backend):
    """Opens the tools when called, so that a test can change the settings first."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(WAYS[request.param](root, backend, host))


@pytest.fixture
def call(connect):
    """call(name, **arguments) gives a ToolResult, through each way in and under each backend."""
    return connect()
