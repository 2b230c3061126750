from typing import NamedTuple

import pytest

from tests.cluster.nodes import ENV, Running, worker
from tests.mock_model import MockModel
from tests.project import Project
from tests.sessions.agents import furnished


class Shared(NamedTuple):
    node: Running
    place: Project
    model: MockModel


@pytest.fixture(autouse=True)
def _passphrase(_own_environment, monkeypatch):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One node with every kind of actor. It alone has the key to its model."""
    folder = tmp_path_factory.mktemp("node")
    with MockModel() as model:
        more = f'api_key_env = "NODE_KEY"\n[tools]\nenv = {[*ENV, "COLOUR"]}\nhidden = ["private"]\n'
        place = furnished(folder / "shop", model.url, more=more)
        offer = ("--workspace", place.root, "--provider", "default", "--slots", 2)
        with worker(folder / "own", *offer, env={"NODE_KEY": "sk-of-the-node", "COLOUR": "red"}) as node:
            yield Shared(node, place, model)
