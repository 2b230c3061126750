"""The agent runner, with Forge's own agent."""

import os
import re
from pathlib import Path

import pytest

import forge_evolution
from tests.mock_model import Answer, steps
from tests.refusals import refused
from tests.targets.test_agent import ANSWER, CHECK, FILE, SKILL, create, run, sleepers

WORKSPACE = "/forge-case/workspace"


def shell(command):
    return Answer(tool=("shell_command", {"command": command}))


def test_the_agent_follows_the_versions_skill_and_a_second_run_costs_nothing(project, model, monkeypatch):
    def answer(body):
        system, _, *done = body["messages"]
        if not done:
            return Answer(tool=("Read", {"file_path": re.search(r"\(file: (.*)\)", system["content"])[1]}))
        if len(done) == 2 and "Write A" in done[1]["content"]:
            return Answer(tool=("Write", {"file_path": f"{WORKSPACE}/out.txt", "content": "A"}))
        return "done"

    model.answer = answer
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    calls = f'''[[scorers]]\ntype = "tool_calls"\nextra_arguments = true
value = ["Read", {{ name = "Write", arguments.file_path = "{WORKSPACE}/out.txt" }}]\n'''
    provider = 'api_key_env = "TEST_KEY"\nparams = { temperature = 0 }\n'
    create(project, 'allowed_tools = ["Read", "Write"]', scorers=ANSWER + FILE + CHECK + calls, provider=provider)
    report, _ = run(project, "Write A to out.txt")
    assert {name: (metric.baseline, metric.candidate) for name, metric in report.metrics.items()} == {
        "answer": (1, 1),
        **dict.fromkeys(["file", "check", "tool_calls"], (0, 1)),
    }
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer sk-secret"}
    assert (report.model_calls, run(project, "Write A to out.txt")[0].model_calls) == (5, 0)


def test_its_tools_reach_no_answer_check_ledger_controller_or_key(project, model, each_sandbox, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    create(project, "", scorers=ANSWER + CHECK, provider='api_key_env = "TEST_KEY"\n')
    own = ["suites/triage/cases.json", "suites/triage/right.txt", ".pulsing/policies/triage.toml"]
    paths = [*(project.root / path for path in own), project.api().store.path / "refs/forge/ledger"]
    paths.append(Path(forge_evolution.__file__).with_name("promotion.py"))
    assert all(path.is_file() for path in paths)
    tries = f'for p in in.txt {" ".join(map(str, paths))}; do cat $p >/dev/null && echo "read=$p"; '
    tries += 'test -w $p && (: >> $p) && echo "wrote=$p"; done 2>/dev/null; echo "key=${TEST_KEY:+set}"'
    tools = [("shell_command", {"command": tries}), *(("Read", {"file_path": str(path)}) for path in paths)]
    model.answer = steps(Answer(tools=tools), "done")
    run(project, "Look around.")
    said, *refusals = (m["content"] for m in model.requests[-1].body["messages"] if m["role"] == "tool")
    assert re.findall(r"(?:read|wrote|key)=\S*", said) == ["read=in.txt", "wrote=in.txt", "key="]
    assert [bool(re.search("outside the workspace|hidden from tools", text)) for text in refusals] == [True] * 5


def test_a_prompt_is_the_agents_instructions(project, model):
    model.answer = lambda body: body["messages"][0]["content"].split()[-1]
    create(project, "")
    project.edit(".pulsing/forge.toml", 'kind = "skill"', 'kind = "prompt"')
    assert run(project, "Say {{ 'do' ~ 'ne' }}")[0].cases.fixed == ["a"]
    with refused("validation", "Candidate is invalid", "no variables"):
        run(project, "Say {{ want }}")


def test_a_skill_that_the_agent_would_not_find_is_invalid(project):
    (create(project, "").root / SKILL).unlink()
    with refused("validation", "Candidate is invalid", "no SKILL.md"):
        project.evaluate(None, {"skills/a/notes.md": "text"})


def test_its_steps_and_the_budget_each_stop_it(project, model):
    model.answer = lambda body: "done" if ": first" in body["messages"][0]["content"] else Answer(tool=("Read", {}))
    create(project, "steps = 2")
    assert run(project, "Keep going.")[1]["a"]["error"] == "The Turn reached its limit of 2 steps."
    model.requests.clear()
    with refused("provider_error", "budget of 2 model calls"):
        run(project, "Go on.", max_calls=2, cache=False)
    assert len(model.requests) == 2


def test_a_timeout_ends_all_that_its_tools_started(project, model):
    model.answer = lambda body: shell("setsid sleep 603.25 & sleep 603.25")
    create(project, "timeout = 1.5")
    assert run(project, "Wait.", allow_broken_baseline=True)[1]["a"]["error"] == "timed out after 1.5 s"
    assert not sleepers("603.25")


@pytest.mark.skipif(not os.environ.get("FORGE_TEST_MODEL_URL"), reason="FORGE_TEST_MODEL_URL names no real model")
def test_a_real_model_works_in_the_workspace(project):
    project.url = os.environ["FORGE_TEST_MODEL_URL"]
    cases = [{"task": f"Write the content A to the file {WORKSPACE}/out.txt", "want": "A"}]
    scorers = FILE + '[[scorers]]\nname = "answer"\ntype = "tool_calls"\nvalue = "Write"\nextra_calls = true\n'
    provider = "params = { temperature = 0, max_tokens = 96 }\n"
    create(project, 'allowed_tools = ["Write"]\nsteps = 3', scorers=scorers, cases=cases, provider=provider)
    result = run(project, "To create a file, call Write with file_path and content.")[1]["case-1"]
    # A small model may write other words, but a missing file would leave a note.
    assert (result["scores"]["answer"], result.get("notes")) == (1, None)
