import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from forge_evolution.running.job import Options
from tests.mock_model import Answer, last_word
from tests.project import GOOD, POOR, Project

SMALL = {"policy": 'rule = "no_new_failures"\n', "count": 3, "runner": 'prompt = "prompts/triage.md"'}


def killed_at_each_write(project, *arguments):
    subprocess.run([sys.executable, Path(__file__).with_name("dying.py"), project.root, *arguments], check=True)
    copies = [Project(root) for root in project.root.parent.glob(f"{project.root.name}-*")]
    assert len(copies) > 10
    return copies


def working_files(project):
    return {path.name: path.read_text() for path in (project.root / "prompts").iterdir()}


def test_of_eight_rival_promotions_one_wins_and_seven_exit_4(project):
    project.create(**SMALL)
    rivals = [project.qualified(f"Version {number}: {{{{ text }}}}") for number in range(8)]
    racers = [project.start("promote", rival, "--approve") for rival in rivals]
    statuses = [racer.communicate() and racer.returncode for racer in racers]
    assert sorted(statuses) == [0] + [4] * 7
    assert project.active() == project.api().candidate(rivals[statuses.index(0)]).candidate.content_hash
    assert project.api().verify().ok


def test_a_promotion_killed_at_any_write_leaves_the_old_state_or_the_new(project):
    candidate = project.create(**SMALL).qualified(files={"prompts/new.md": "new"})
    project.api().export("triage", project.root)
    old, new = project.active(), project.api().candidate(candidate).candidate.content_hash
    expected = {old: {"triage.md": POOR}, new: {"triage.md": GOOD, "new.md": "new"}}
    seen = set()
    for copy in killed_at_each_write(project, "promote", candidate, "--approve", "--command-id", "once"):
        seen.add(active := copy.active())
        assert working_files(copy) == expected[active]
        copy.api().promote(candidate, approve=True, command_id="once")
        assert (copy.active(), copy.kinds().count("candidate.promoted")) == (new, 1)
        assert copy.api().verify().ok
    assert seen == {old, new}


def test_a_rollback_killed_at_any_write_leaves_the_old_state_or_the_new(project):
    switch = project.create(**SMALL).release(files={"prompts/new.md": "new"})
    expected = {switch.previous: {"triage.md": POOR}, switch.content_hash: {"triage.md": GOOD, "new.md": "new"}}
    for copy in killed_at_each_write(project, "rollback", "triage", "--reason", "why", "--command-id", "once"):
        active = copy.active()
        assert working_files(copy) == expected[active]
        copy.api().rollback("triage", "why", command_id="once")
        assert copy.active() == switch.previous
        assert copy.api().verify().ok


def test_a_creation_killed_at_any_write_leaves_a_whole_candidate_or_none(project):
    project.create(**SMALL).write({"prompts/triage.md": GOOD})
    for copy in killed_at_each_write(project, "candidate", "create", "triage", "--goal", "g", "--command-id", "once"):
        copy.api().create_candidate("triage", "g", command_id="once")
        assert [state.stage for state in copy.api().candidates()] == ["prepared"]
        assert copy.api().verify().ok


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 3), (signal.SIGTERM, 3)])
def test_a_stopped_evaluation_resumes_with_the_totals_of_an_unbroken_one(project, model, number, status):
    candidate = project.create(provider="concurrency = 2\n").candidate()
    stalled = threading.Event()

    def stall_after_fifty(body):
        if len(model.requests) <= 50:
            return last_word(body)
        if len(model.requests) == 52:
            stalled.set()
        return Answer(delay=300)

    model.answer = stall_after_fifty
    # A shell's background jobs ignore SIGINT, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    run = project.start("eval", "run", candidate, "--full", "--no-cache")
    signal.signal(signal.SIGINT, previous)
    assert stalled.wait(60)
    assert project.state(candidate) == "evaluating"
    os.kill(run.pid, number)
    assert "Traceback" not in run.communicate()[1]
    assert (run.returncode, project.state(candidate)) == (status, "prepared")

    model.answer = last_word
    resumed = project.api().evaluate(candidate, Options(full=True, cache=False))
    unbroken = project.api().evaluate(candidate, Options(full=True, cache=False))
    assert (resumed.model_calls, unbroken.model_calls) == (70, 120)
    assert (resumed.metrics, resumed.cases) == (unbroken.metrics, unbroken.cases)
