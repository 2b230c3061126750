"""One suite, run through each way that a host can reach the tools."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from forge import ForgeEnvironment, LocalToolSession
from forge.sandbox import survey
from tests.cluster.nodes import EVERYTHING
from tests.project import git
from tests.tools.ways import WAYS

CONFIG = """\
[targets.triage]
paths = ["prompts"]
suite = "suites/triage"
policy = ".pulsing/policies/triage.toml"
"""
HIDDEN = "pri[v]ate *"
"""A folder that is hidden from `call`, as is src/secret."""


@pytest.fixture(scope="session")
def _backends():
    return survey()


@pytest.fixture(params=["bwrap", "restricted"])
def backend(request, _backends):
    if reason := _backends[request.param]:
        (pytest.fail if os.environ.get("FORGE_REQUIRE_SANDBOXES") == "1" else pytest.skip)(reason)
    return request.param


def furnish(folder, config=CONFIG):
    """A workspace, `work`, with one of each thing that is protected, beside a folder that is out of reach."""
    root = folder / "work"
    root.mkdir()
    git(root, "init", "-q")
    files = {
        "work/.pulsing/forge.toml": config,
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
def root(request, tmp_path):
    return request.getfixturevalue("_shared_root") if "call" in request.fixturenames else furnish(tmp_path)


@pytest.fixture
def host(request):
    if "call" not in request.fixturenames:
        return LocalToolSession()
    shared = request.getfixturevalue("_shared").host
    shared.__dict__ = vars(LocalToolSession())
    return shared


@pytest.fixture
def runtime(root, host):
    """In process only: for what does not depend on the way in."""
    with ForgeEnvironment(root, session=host).runtime() as opened:
        yield opened


class Shared(NamedTuple):
    root: Path
    host: LocalToolSession
    open: Callable


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    """A worker or a server takes a second to start, so one of each serves every test, in one folder."""
    root, host = furnish(tmp_path_factory.mktemp("shared")), LocalToolSession()
    with ExitStack() as stack:
        yield Shared(root, host, cache(lambda way, backend: stack.enter_context(WAYS[way](root, backend, host))))


@pytest.fixture
def _shared_root(_shared):
    shutil.rmtree(_shared.root.parent)
    _shared.root.parent.mkdir()
    root = furnish(_shared.root.parent, CONFIG + f'[tools]\nhidden = ["{HIDDEN}", "src/secret"]\n')
    (root / HIDDEN).mkdir()
    return root


@pytest.fixture(params=WAYS)
def call(request, _shared, root, host, backend, monkeypatch):
    """call(name, **arguments) gives a ToolResult, through each way in and under each backend."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-tools")
    return _shared.open(request.param, backend)


def pytest_collection_modifyitems(config, items):
    """A node takes seconds to start, so the actor gets a slice unless FORGE_TEST_CLUSTER=all."""
    in_slice = re.compile(r"test_(images_reach|asking_for_more|programs_are_driven).*bwrap")
    left = [item for item in items if "[actor-" in item.name and item.path.parent == Path(__file__).parent]
    left = [] if EVERYTHING else [item for item in left if not in_slice.match(item.name)]
    items[:] = [item for item in items if item not in left]
    config.hook.pytest_deselected(items=left)
