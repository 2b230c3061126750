"""Each command of a cluster does its job and exits cleanly. With FORGE_TEST_CLUSTER=all, 50 times in a row."""

import json
import signal

import pytest

from tests.cluster.nodes import EVERYTHING, Running
from tests.cluster.test_applications import SERVICES
from tests.project import GOOD

ROUNDS = range(50 if EVERYTHING else 1)


def quietly(project, *arguments):
    done = project.forge(*arguments, "--json")
    assert not [line for line in done.stderr.splitlines() if not line.startswith("Evaluating: ")]
    return json.loads(done.stdout)


def test_status_lists_the_nodes_that_answer(shared):
    for _ in ROUNDS:
        (node,) = quietly(shared.place, "cluster", "status", shared.node.address)["nodes"]
        assert (node["address"], node["actors"]["forge/evaluator"]["slots"]) == (shared.node.address, 2)
        assert sorted(node["actors"]) == sorted(shared.node.said["actors"])


@pytest.mark.parametrize("verb", ["gate", "eval"] if EVERYTHING else ["gate"])
def test_a_verdict_comes_from_the_cluster(shared, project, verb):
    project.create(count=30).commit()
    for number in ROUNDS:
        candidate = project.candidate(f"{number} {GOOD}")
        arguments = ("gate", "--base", "HEAD") if verb == "gate" else ("eval", "run", candidate)
        printed = quietly(project, *arguments, "--cluster", shared.node.address)
        assert (printed["verdict"], shared.node.address in json.dumps(printed)) == ("qualified", True)


@pytest.mark.parametrize("verb", ["worker", "app"] if EVERYTHING else ["worker"])
def test_a_node_joins_and_stops_on_a_signal(shared, tmp_path, verb):
    (tmp_path / "shop.py").write_text(SERVICES)
    arguments = ("worker", "--listen", "127.0.0.1:0", "--slots", 0) if verb == "worker" else ("app", "up", "shop.py")
    for number in ROUNDS:
        with Running(tmp_path, *arguments, "--join", shared.node.address) as node:
            assert node.address
            node.process.send_signal(signal.SIGTERM if number % 2 else signal.SIGINT)
            node.process.wait(60)
