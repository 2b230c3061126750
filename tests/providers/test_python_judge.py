"""A user's function as a provider, in an evaluation."""

import shutil

import pytest

from forge_evolution.running.job import Options
from tests.project import GOOD, POOR
from tests.refusals import refused

CONFIG, MODEL = ".pulsing/forge.toml", "models/own.py"
LAST_WORD = 'def answer(request):\n    return request["messages"][-1]["content"].split()[-1]\n'
ALWAYS_RED = 'def answer(request):\n    return "red"\n'


def create(project, code=LAST_WORD, settings="", *, files=(), **setup):
    """Adds the provider `own` beside the mock, which is `default`."""
    table = f'[providers.own]\napi = "python"\nfunction = "{MODEL}:answer"\nconcurrency = 2\n{settings}\n'
    setup = {"runner": 'provider = "own"\n', "count": 6, "policy": 'rule = "no_new_failures"\n', **setup}
    return project.create(provider=table, files={MODEL: code, **dict(files)}, **setup)


def test_replies_are_cached_until_the_code_or_a_variable_changes(project, monkeypatch):
    monkeypatch.setenv("VARIANT", "a")
    create(project, settings='env = ["VARIANT"]\nfiles = ["models/*.txt"]', files={"models/words.txt": "a"})
    first = project.evaluate(full=True)
    assert (first.verdict, first.metrics["accuracy"].candidate, first.model_calls) == ("qualified", 1, 12)
    assert "the provider 'own' reads the variable VARIANT" in first.non_reproducible
    assert project.evaluate(full=True).model_calls == 0
    assert project.evaluate(files={"models/words.txt": "b"}, full=True).model_calls == 12
    monkeypatch.setenv("VARIANT", "b")
    assert project.evaluate(full=True).model_calls == 12


def test_a_candidate_runs_the_code_that_it_was_frozen_with_and_an_edit_blocks_its_promotion(project):
    candidate = create(project).candidate()
    project.write({MODEL: ALWAYS_RED})
    assert project.api().evaluate(candidate, Options(full=True)).metrics["accuracy"].candidate == 1
    with refused("conflict", "has changed", MODEL):
        project.api().promote(candidate, approve=True)


def test_the_gate_runs_the_base_commits_code(project):
    create(project, prompt=GOOD)
    shutil.rmtree(project.api().store.path)
    project.commit()
    project.write({"prompts/triage.md": POOR, MODEL: LAST_WORD.replace("split()[-1]", "split()[-2]")})
    finding = project.api().gate("HEAD").targets["triage"]
    assert (finding.verdict, finding.judge_changes) == ("rejected", [MODEL])


def test_the_gate_refuses_a_change_to_its_interpreter(project):
    create(project, settings='python = "env/bin/python"', prompt=GOOD, files={"env/pyvenv.cfg": ""}).commit()
    project.write({"prompts/triage.md": POOR, "env/pyvenv.cfg": "home = elsewhere"})
    assert "edits env/pyvenv.cfg" in str(project.json("gate", "--base", "HEAD", status=2))


@pytest.mark.parametrize("runner", ['provider = "own"\n', ""], ids=["its own", "another"])
def test_a_target_may_not_take_in_a_providers_code(project, runner):
    with refused("permission_denied", MODEL, "L3"):
        create(project, paths=["prompts", "models"], runner=runner)


def test_a_crash_is_exit_3_and_no_verdict(project):
    candidate = create(project, "import os\ndef answer(request):\n    os._exit(1)\n").candidate()
    assert project.json("eval", "run", candidate, status=3)["error"]["code"] == "worker_lost"
    assert project.state(candidate) == "prepared"


@pytest.mark.parametrize("grant", ['env = ["OWN_KEY"]', 'hosts = ["127.0.0.1:9"]', 'python = "env/bin/python"'])
def test_a_frozen_provider_gets_nothing_that_the_workspace_has_withdrawn(project, grant):
    candidate = create(project, settings=grant).candidate()
    project.edit(CONFIG, grant, "")
    with refused("permission_denied", "let the provider 'own' use"):
        project.api().evaluate(candidate, Options())


def test_it_sees_no_answers_and_its_key_stays_out_of_the_results(project, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "made-up-secret")
    code = "import os\ndef answer(request):\n    return f\"{os.environ['OWN_KEY']} {os.listdir('suites/triage')}\"\n"
    create(project, code, 'env = ["OWN_KEY"]\nfiles = ["suites"]')
    assert project.rows(project.evaluate())[0]["candidate"]["output"] == "[OWN_KEY] ['suite.toml']"


def test_a_runner_may_not_have_its_key(project, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "made-up-secret")
    runner = 'type = "command"\ncommand = ["cat"]\nprovider = "own"\nenv = ["OWN_KEY"]\n'
    create(project, settings='env = ["OWN_KEY"]', runner=runner)
    with refused("validation", "OWN_KEY, which stays with the controller"):
        project.evaluate()


def test_budgets_hold(project):
    code = 'def answer(request):\n    return {"text": "red", "usage": {"input_tokens": 0, "output_tokens": 1}}\n'
    create(project, code, "prices = { input = 0, output = 1e6 }\nparams = { max_tokens = 1 }")
    for limit in ({"max_calls": 11}, {"max_cost": 11.0}):
        with refused("provider_error", "budget"):
            project.evaluate(full=True, cache=False, **limit)
        project.write({MODEL: project.read(MODEL) + "\n"})
    assert project.evaluate(full=True, max_cost=12.0).usage["cost"] == 12


def test_a_program_reaches_it_through_the_gateway(project):
    program = """import openai
client = openai.OpenAI()
def answer(case):
    asked = [{"role": "user", "content": case["text"]}]
    stream = client.chat.completions.create(model="any", messages=asked, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)
"""
    runner = 'type = "python"\nfunction = "run.py:answer"\nprovider = "own"\nprocesses = 1\n'
    report = create(project, runner=runner, files={"run.py": program}).evaluate(full=True)
    assert (report.metrics["accuracy"].candidate, report.sides["candidate"].models) == (1, ["answer"])


def test_it_can_grade_by_a_rubric(project):
    code = """import json
def answer(request):
    return json.dumps({"reason": "looked", "pass": "green" in json.dumps(request["messages"])})
"""
    scorers = '[[scorers]]\nname = "accuracy"\ntype = "judge"\nrubric = "The colour of grass."\nprovider = "own"\n'
    metric = create(project, code, runner="", scorers=scorers).evaluate(full=True).metrics["accuracy"]
    assert (metric.baseline, metric.candidate) == (0, pytest.approx(1 / 3))


def test_a_provider_target_chooses_its_params(project):
    code = 'def answer(request):\n    return request["params"]["word"]\n'
    files = {"choice.toml": 'params = { word = "none" }', "ask.md": GOOD}
    runner = 'provider = "own"\nprompt = "ask.md"\ntunable = ["word"]\n'
    create(project, code, paths=["choice.toml"], target='kind = "provider"', runner=runner, files=files, prompt=None)
    report = project.evaluate(None, {"choice.toml": 'params = { word = "red" }'}, full=True)
    assert report.cases.fixed == ["c0", "c3"]
