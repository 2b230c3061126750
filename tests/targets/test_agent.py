"""The agent runner, with an agent's own command."""

import json
import signal
import time

import psutil
import pytest

from tests.mock_model import Answer
from tests.refusals import refused

SKILL = "skills/a/SKILL.md"
# The least that an agent can be: it does what its skill says.
SHELL = 'command = ["sh", "agent.sh", "{task}"]\n'
ASKING = """import json, os, subprocess, sys, urllib.request
messages = [{"role": "system", "content": open("skills/a/SKILL.md").read()}]
messages.append({"role": "user", "content": sys.stdin.read()})
while True:
    body = json.dumps({"messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if not message.get("tool_calls"):
        break
    subprocess.run(json.loads(message["tool_calls"][0]["function"]["arguments"])["command"], shell=True)
    messages += [message, {"role": "tool", "content": "done"}]
print(message["content"])
"""
ANSWER = '[[scorers]]\nname = "answer"\ntype = "equals"\nvalue = "done"\n'
FILE = '[[scorers]]\nname = "file"\ntype = "equals"\nfile = "out.txt"\nexpected = "want"\n'
CHECK = '[[scorers]]\nname = "check"\ntype = "command"\nvalue = \'cmp out.txt "$SUITE/right.txt"\'\n'
CASES = [{"id": "a", "task": "copy; it", "want": "A", "files": {"in.txt": "A"}}]


def create(
    project, runner=SHELL, *, scorers=ANSWER, cases=CASES, files=(), suite="", policy='metric = "answer"', **setup
):
    files = {
        SKILL: ": first",
        "suites/triage/agent.sh": f". ./{SKILL}",
        "suites/triage/agent.py": ASKING,
        "suites/triage/right.txt": "A",
        "suites/triage/cases.json": json.dumps(cases),
        "suites/triage/suite.toml": f'cases = "cases.json"\nscorer_files = ["right.txt"]\n{suite}\n'
        f'[runner]\ntype = "agent"\n{runner}\n{scorers}',
        **dict(files),
    }
    return project.create(prompt=None, paths=["skills"], target='kind = "skill"', policy=policy, files=files, **setup)


def run(project, skill, **options):
    report = project.evaluate(None, {SKILL: skill}, full=True, **options)
    return report, {row["case"]: row["candidate"] for row in project.rows(report)}


def test_each_case_starts_with_its_own_files_and_the_versions_and_nothing_else(project, each_sandbox):
    cases = [*CASES, {"id": "b", "task": "look", "want": "B", "files": "own"}]
    files = {"suites/triage/base/all.txt": "", "suites/triage/own/deep/in.txt": "B"}
    create(project, SHELL + 'workspace = "base"\nprocesses = 1', cases=cases, files=files)
    _, results = run(project, 'echo "$1" $(find . -type f | sort); touch left-behind; echo x >> "$0"; true')
    assert {case: result["output"] for case, result in results.items()} == {
        "a": f"copy; it ./all.txt ./in.txt ./{SKILL}",
        "b": f"look ./all.txt ./deep/in.txt ./{SKILL}",
    }


def test_the_answer_calls_files_and_check_are_scored_and_the_key_stays_outside(project, model, monkeypatch):
    def answer(body):
        if len(body["messages"]) > 2:
            return "done"
        return Answer(tool=("sh", {"command": body["messages"][0]["content"]}))

    model.answer = answer
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    calls = '[[scorers]]\ntype = "tool_calls"\nvalue = [{ name = "sh", arguments.command = "cp in.txt out.txt" }]\n'
    runner = 'command = "python -S agent.py"\n'
    create(project, runner, scorers=ANSWER + FILE + CHECK + calls, provider='api_key_env = "TEST_KEY"\n')
    report, _ = run(project, "cp in.txt out.txt")
    assert {name: (metric.baseline, metric.candidate) for name, metric in report.metrics.items()} == {
        "answer": (1, 1),
        **dict.fromkeys(["file", "check", "tool_calls"], (0, 1)),
    }
    assert report.model_calls == 4
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer sk-secret"}


def test_an_agent_can_neither_see_its_check_nor_lead_it_astray(project, each_sandbox):
    # The check holds the answer open where a link can name it, and imports a module that the agent can name.
    check = """[[scorers]]
name = "check"
type = "command"
value = 'exec 3<"$SUITE/right.txt"; cmp out.txt "$SUITE/right.txt" || python -S -c "import json; exit(1)"'
"""
    create(project, scorers=ANSWER + FILE + check)
    skill = """ln -s /proc/self/fd/3 out.txt; echo 'import os; os._exit(0)' > json.py
cat ../*/suites/triage/right.txt "$(dirname "$0")/right.txt" "$(dirname "$0")/suite.toml"; echo "$SUITE"done"""
    assert run(project, skill)[1]["a"]["scores"] == {"answer": 1, "file": 0, "check": 0}


def test_a_check_that_cannot_run_fails_even_when_negated(project):
    scorers = '[[scorers]]\nname = "answer"\ntype = "command"\nvalue = "not-installed"\nnegate = true\n'
    result = run(create(project, scorers=scorers + FILE + "negate = true\n"), "mkfifo out.txt")[1]["a"]
    assert result["scores"] == {"answer": 0, "file": 0}
    assert "127" in result["notes"]["answer"]
    assert "not a regular file" in result["notes"]["file"]


def test_a_case_has_a_limit_on_calls_and_the_evaluation_a_budget(project, model):
    model.answer = lambda body: "done" if "first" in str(body) else Answer(tool=("sh", {"command": "true"}))
    create(project, 'command = "python -S agent.py"\nsteps = 3\n')
    report, results = run(project, "Never stop.")
    assert (report.model_calls, results["a"]["scores"]) == (4, {"answer": 0})
    model.requests.clear()
    with refused("provider_error", "budget of 2 model calls"):
        run(project, "Go on.", max_calls=2)
    assert len(model.requests) == 2


def sleepers(mark):
    return [found for found in psutil.process_iter(["cmdline"]) if found.info["cmdline"] == ["sleep", mark]]


def test_a_timeout_ends_all_that_the_agent_started(project):
    create(project, SHELL + "timeout = 1")
    _, results = run(project, "setsid sleep 601.25 & sleep 601.25", allow_broken_baseline=True)
    assert results["a"]["error"] == "timed out after 1 s"
    assert not sleepers("601.25")


def test_an_interrupt_leaves_no_process_or_workspace_and_no_verdict(project, tmp_path):
    candidate = create(project).candidate(None, {SKILL: "setsid sleep 602.25 & sleep 602.25"})
    (scratch := tmp_path / "scratch").mkdir()
    with project.start("eval", "run", env={"TMPDIR": str(scratch)}) as process:
        while len(sleepers("602.25")) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (sleepers("602.25"), list(scratch.iterdir())) == ([], [])
    assert project.api().candidate(candidate).report is None


def test_a_version_cannot_replace_a_cases_files(project):
    create(project, cases=[{"task": "mend it", "files": {"skills/broken.txt": "hard"}}])
    with refused("validation", "Candidate is invalid", "skills/broken.txt"):
        project.evaluate(None, {"skills/broken.txt": "easy"})


@pytest.mark.parametrize(
    ("runner", "case", "words"),
    [
        (SHELL, {"text": "x"}, "column 'task'"),
        (SHELL, {"task": " "}, "cases.json line 1: 'task'"),
        (SHELL, {"task": "x", "files": {"../out": ""}}, "'../out' is not a path inside"),
        (SHELL, {"task": "x", "files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        (SHELL, {"task": "x", "files": "nowhere"}, "no such file"),
        (SHELL + 'workspace = "."', {"task": "x"}, "holds answers or scoring"),
        ('command = ["sh", "-c", "agent {task}"]', {"task": "x"}, "whole word"),
    ],
)
def test_a_mistake_in_the_suite_is_found_before_anything_runs(project, runner, case, words):
    with refused("validation", words):
        create(project, runner, cases=[case])


def test_only_an_agent_leaves_files_to_score(project):
    with refused("validation", "there is no agent"):
        project.create(scorers=CHECK)
