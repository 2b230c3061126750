"""The python and command runners and the python scorer, in each sandbox."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.mock_model import Answer
from tests.project import SCORER
from tests.refusals import refused

LAST_WORD = 'def answer(case):\n    return case["text"].split()[-1]\n'
FUNCTION = 'type = "python"\nfunction = "app/main.py:answer"\n'


def create(project, code=LAST_WORD, *, runner=FUNCTION, files=(), count=3, **setup):
    files = {"app/main.py": code, **dict(files)}
    return project.create(prompt=None, paths=["app"], runner=runner, files=files, count=count, **setup)


def run(project, code, **options):
    report = project.evaluate(None, {"app/main.py": code}, full=True, **options)
    return report, {row["case"]: row["candidate"] for row in project.rows(report)}


def test_a_crash_an_exit_or_a_timeout_fails_its_own_case_only(project, each_sandbox):
    create(project, runner=FUNCTION + "timeout = 2\n", count=6)
    report, results = run(
        project,
        """import os, time
def answer(case):
    print("noise")
    if case["id"] == "c0": raise ValueError("no")
    if case["id"] == "c1": os._exit(1)
    if case["id"] == "c2": time.sleep(600)
    return case["text"].split()[-1]
""",
    )
    assert (report.environment.sandbox, report.cases.broken) == (each_sandbox, ["c0", "c1", "c2"])
    assert report.metrics["accuracy"].candidate == 0.5
    assert [results[case]["error"] for case in report.cases.broken] == [
        "app/main.py, line 4: ValueError: no",
        "the process died",
        "timed out after 2 s",
    ]


def test_a_candidate_sees_no_answer_key_store_or_server(project, model, each_sandbox, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    create(project, count=1)
    store = project.api().store.path
    paths = ["suites/triage/cases.csv", str(project.root / "suites/triage/cases.csv"), str(store / "HEAD")]
    _, results = run(
        project,
        f"""import os, socket
def works(action):
    try:
        action()
        return True
    except OSError:
        return False
def answer(case):
    return {{
        "columns": sorted(case),
        "key": os.environ.get("OPENAI_API_KEY"),
        "reads": [works(lambda: open(path).read()) for path in ["app/main.py", *{paths!r}]],
        "writes": works(lambda: open("app/main.py", "w")),
        "connects": works(lambda: socket.create_connection(("127.0.0.1", {model.port}), 2)),
    }}
""",
    )
    assert json.loads(results["c0"]["output"]) == {
        "columns": ["id", "text"],
        "key": None,
        "reads": [True, False, False, False],
        "writes": False,
        "connects": False,
    }


def test_a_suites_own_function_can_read_the_version_under_test(project):
    files = {"suites/triage/run.py": 'def answer(case):\n    return open("prompts/triage.md").read()\n'}
    project.create(prompt="red", runner='type = "python"\nfunction = "run.py:answer"\n', files=files, count=3)
    report = project.evaluate("blue", full=True)
    assert (report.cases.fixed, report.cases.broken, report.model_calls) == (["c2"], ["c0"], 0)


def test_code_that_cannot_load_on_either_side_gives_no_verdict(project):
    create(project, "import not_installed\n")
    with refused("validation", "baseline cannot run", "not_installed"):
        run(project, "import not_installed  # still\n")


def test_a_command_takes_the_case_on_stdin_in_any_language(project, each_sandbox):
    script = "#!/bin/sh\nsed 's/.* \\([a-z]*\\)\".*/\\1/'\n"
    create(project, runner='type = "command"\ncommand = "sh app/run.sh"\ntimeout = 3\n', files={"app/run.sh": script})
    failing = "read case\ncase $case in *c0*) echo bad >&2; exit 3;; *c1*) sleep 600;; *) yes;; esac\n"
    report = project.evaluate(None, {"app/run.sh": failing}, full=True)
    assert report.metrics["accuracy"].baseline == 1
    assert {row["case"]: row["candidate"]["error"] for row in project.rows(report)} == {
        "c0": "exit status 3: bad",
        "c1": "timed out after 3 s",
        "c2": "it printed over 1 MB",
    }


ASKING = """import json, os, sys, urllib.request
def answer(case):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "%s " + case["text"]}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except OSError:
        return "red"
if __name__ == "__main__":
    print(answer(json.load(sys.stdin)))
"""


@pytest.mark.parametrize("runner", [FUNCTION, 'type = "command"\ncommand = ["python", "app/main.py"]\n'])
def test_a_program_reaches_the_model_through_the_gateway(project, model, each_sandbox, monkeypatch, runner):
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    create(project, ASKING % "Old", runner=runner + 'provider = "default"\n', provider='api_key_env = "TEST_KEY"\n')
    report, _ = run(project, ASKING % "New")
    assert (report.model_calls, report.metrics["accuracy"].candidate) == (6, 1)
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer sk-secret"}
    model.answer = lambda body: Answer(status=401)
    with refused("provider_error"):
        run(project, ASKING % "A program that swallows errors")


def test_a_program_on_the_official_sdk_runs_unchanged(project):
    code = """from openai import OpenAI
client = OpenAI()
def answer(case):
    reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": case["text"]}])
    return reply.choices[0].message.content
"""
    create(project, runner=FUNCTION + 'provider = "default"\nprocesses = 1\n')
    report, _ = run(project, code)
    assert (report.model_calls, report.metrics["accuracy"].candidate) == (3, 1)


def test_declared_variables_and_paths_are_given_shown_and_not_stored(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "token-123456")
    create(project, runner=FUNCTION + 'env = ["SHOP_TOKEN"]\nread_only = ["data"]\n', files={"data/x": "stock"})
    code = 'import os\ndef answer(case):\n    return open("data/x").read() + os.environ["SHOP_TOKEN"]\n'
    report, results = run(project, code)
    assert results["c0"]["output"] == "stock[SHOP_TOKEN]"
    assert (report.environment.variables, report.environment.read_only) == (("SHOP_TOKEN",), ("data",))
    assert len(report.non_reproducible) == 2


@pytest.mark.parametrize(
    "line", ['env = ["OPENAI_API_KEY"]', *(f'read_only = ["{p}"]' for p in (".", "suites", ".git"))]
)
def test_a_suite_cannot_declare_the_key_the_answers_or_the_store(project, line):
    create(project, runner=FUNCTION + line)
    with refused("validation", "suites/triage/suite.toml: runner."):
        run(project, LAST_WORD + "\n")


def test_a_suite_can_name_another_interpreter(project):
    base = os.path.realpath(sys.executable)
    create(project, runner=FUNCTION + f'python = "{base}"\n')
    _, results = run(project, "import sys\ndef answer(case):\n    return sys.executable\n")
    assert results["c0"]["output"] == base


def test_a_package_that_is_installed_while_the_cases_run_is_a_difference_in_environment(project, tmp_path):
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    create(project, runner=FUNCTION + f'python = "{tmp_path}/env/bin/python"\n')
    candidate = project.candidate(None, {"app/main.py": f"{LAST_WORD}# edited\n"})

    def install(done, total):
        if done:
            (packages / "late-1.0.dist-info").mkdir(exist_ok=True)

    report = project.api().evaluate(candidate, progress=install)
    assert report.verdict == "inconclusive"
    assert report.environment_differences == ["the packages of the runner changed during the run (late-1.0)"]


def test_a_scorer_cannot_read_the_key_and_its_crash_is_no_verdict(project, each_sandbox, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    scorer = """import os
def score(output, case):
    assert output != "boom"
    return {"pass": False, "reason": f"{case['label']} {os.environ.get('TEST_KEY')}"}
"""
    scorers = SCORER + '[[scorers]]\nname = "own"\ntype = "python"\nfunction = "score.py:score"\n'
    files = {"suites/triage/score.py": scorer}
    create(project, scorers=scorers, files=files, policy='metric = "accuracy"', provider='api_key_env = "TEST_KEY"\n')
    assert run(project, LAST_WORD + "\n")[1]["c0"]["notes"] == {"own": "red None"}
    with refused("validation", "score.py, line 3", "no verdict"):
        run(project, 'def answer(case):\n    return "boom"\n')


def test_a_call_that_a_program_leaves_behind_is_hung_up_on(project):
    code = """import json, os, socket, time, urllib.parse
def answer(case):
    url, body = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]), json.dumps({"messages": []})
    head = f"Host: a\\r\\nX-Api-Key: {os.environ['OPENAI_API_KEY']}\\r\\nContent-Length: {len(body)}"
    with socket.create_connection((url.hostname, url.port)) as gateway:
        gateway.sendall(f"POST /v1/chat/completions HTTP/1.1\\r\\n{head}\\r\\n\\r\\n{body}".encode())
        while not os.path.exists("signs/asked"):
            time.sleep(0.01)
    return "red"
"""
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        project.url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        create(
            project,
            runner=FUNCTION + 'provider = "default"\nread_only = ["signs"]\n',
            files={"signs/.keep": ""},
            count=1,
        )
        running = thread.submit(run, project, code)
        silent.settimeout(60)
        with silent.accept()[0] as connection:
            connection.settimeout(60)
            assert connection.recv(4) == b"POST"
            project.write({"signs/asked": ""})
            while connection.recv(4096):
                pass
        assert running.result()[0].model_calls == 0
