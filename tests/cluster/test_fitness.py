"""A node's own failures never pass for a version's."""

from contextlib import ExitStack, nullcontext

import pytest

from forge.cluster.node import Instance
from forge_evolution.cluster.fitness import Fitness
from forge_evolution.statistics import Trial
from tests.cluster.nodes import eventually, is_at_work, worker
from tests.refusals import refused
from tests.sessions.agents import in_loop

APP = """import os, time
def answer(case):
    while not os.path.exists({gate!r}):
        time.sleep(0.02)
    open("data/needed").close()
    return {answer}
"""


def test_a_node_that_lacks_what_the_versions_need_leaves_no_verdict(project, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    for name in ("fit", "unfit"):
        (tmp_path / name / "data").mkdir(parents=True)
    (tmp_path / "fit/data/needed").touch()
    right, wrong = (APP.format(gate=str(gate / "open"), answer=text) for text in ('case["text"].split()[-1]', '"no"'))
    runner = f'type = "python"\nfunction = "app.py:answer"\nread_only = ["data", "{gate}"]\n'
    project.create(prompt=None, paths=["app.py"], files={"app.py": right}, runner=runner, count=6)
    candidate, offer = project.candidate(None, {"app.py": wrong}), ("--slots", 1, "--allow", "data", "--allow", gate)
    with ExitStack() as stack:
        fit = stack.enter_context(worker(tmp_path / "fit", *offer))
        unfit = stack.enter_context(worker(tmp_path / "unfit", *offer, "--join", fit.address))
        evaluation = stack.enter_context(project.start("eval", "run", candidate, "--cluster", fit.address))
        stack.callback(evaluation.kill)
        eventually(lambda: is_at_work(fit) and is_at_work(unfit))
        (gate / "open").touch()
        assert f"failed every case on the one at {unfit.address}: app.py, line 5" in evaluation.communicate()[1]
    assert (evaluation.returncode, "evaluation.completed" in project.kinds()) == (3, False)


@pytest.mark.parametrize(
    ("on_suspect", "on_witness", "is_fit"),
    [
        pytest.param([True], [], True, id="it only had a hard case"),
        pytest.param([False, True], [], True, id="the version is flaky"),
        pytest.param([False, False], [], False, id="it fails an easy case too"),
        pytest.param([None], [False], True, id="it has gone, and its case fails anywhere"),
        pytest.param([None], [True], False, id="it has gone, and its case works elsewhere"),
        pytest.param([None], [None], False, id="no node is left to ask"),
    ],
)
@in_loop
async def test_a_node_that_has_only_failed_is_put_to_the_proof_once(on_suspect, on_witness, is_fit):
    suspect, witness = (Instance("forge/evaluator", name, name) for name in ("suspect", "witness"))
    easy, hard = Trial(0, 0), Trial(1, 0)
    answers = {(suspect, easy): list(on_suspect), (witness, hard): list(on_witness)}

    async def works(node, trial, side):
        return answers[node, trial].pop(0)

    fitness = Fitness(works)
    fitness.note(witness, easy, "candidate", None)
    fitness.note(suspect, hard, "candidate", "it broke")
    with nullcontext() if is_fit else refused("worker_lost", "at suspect: it broke"):
        await fitness.require_alike()
        await fitness.require_alike()
    assert not any(answers.values())
