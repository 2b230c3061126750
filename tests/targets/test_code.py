"""Code under trusted tests."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.files import File
from forge_evolution.listing import list_tests
from forge_evolution.running import junit
from forge_evolution.running.harness import steering
from forge_evolution.running.junit import read_reports
from tests.refusals import refused

# Importing pytest for each run would take most of these tests' time.
RUN = """import sys, app
rows = []
for name in app.NAMES if hasattr(app, "NAMES") else ("one", "two"):
    result = getattr(app, name)()
    rows.append(f'<testcase name="{name}">{dict(ok="", skip="<skipped/>").get(result, "<failure/>")}</testcase>')
open(sys.argv[1], "w").write(f"<testsuite>{''.join(rows)}</testsuite>")
"""
APP = 'def one(): return "ok"\ndef two(): return "ok"\n'
PLAIN = 'tests = ["checks"]\ncommand = ["python", "-S", "-c", "exec(open(\'checks/run.py\').read())", "{report}"]\n'


def create(project, more="", *, runner=PLAIN, app=APP, listed="id\none\ntwo\n", paths=("app.py",), files=()):
    files = {"app.py": app, "checks/run.py": RUN, "suites/triage/cases.csv": listed, **dict(files)}
    # A margin that would let any loss through, if the rule alone decided.
    policy = 'rule = "non_inferior"\nmargin = 0.99\nauto_promote = true\n'
    runner = f'type = "tests"\n{runner}{more}'
    return project.create(
        prompt=None, paths=paths, target='kind = "code"', runner=runner, scorers="", policy=policy, files=files
    )


def run(project, code, files=()):
    report = project.evaluate(None, {"app.py": code, **dict(files)}, full=True)
    return report, {
        row["case"]: row["candidate"].get("error", row["candidate"]["output"]) for row in project.rows(report)
    }


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ('def two(): return "no"', "failed"),
        ('def two(): return "skip"', "skipped"),
        ('NAMES = ["one"]', "missing"),
        ("import os; os._exit(0)", "the JUnit report cannot be used"),
        ("import atexit, os, gc; atexit.register(lambda: (gc.collect(), os._exit(3)))", "not counted: no test failed"),
        ('NAMES = ["one", "two", "new"]\ndef new(): return "no"', "not counted: 'new', which the suite does not list"),
        ("import os, sys; os.mkfifo(sys.argv[1]); os._exit(0)", "the JUnit report cannot be used"),
        ("import time; time.sleep(600)", "timed out after 2 s"),
        ("while True: print('x' * 100_000)", "it printed over 16 MB"),
        ("import time; held = b'x' * 200_000_000; time.sleep(600)", "more than 64 MB"),
    ],
)
def test_a_test_that_is_not_seen_to_pass_rejects_whatever_the_policy_allows(project, code, result):
    create(project, f"memory_mb = 64\ntimeout = {2 if 'timed' in result else 60}\n")
    report, results = run(project, APP + code)
    assert result in results["two"]
    assert (report.verdict, report.metrics["tests"].baseline) == ("rejected", 1)


def test_a_test_may_fail_only_if_the_suite_says_so_and_a_person_must_approve(project):
    create(project, 'may_fail = ["t*"]\nwritable = ["build"]', app=APP + 'def two(): return "no"\n')
    report, results = run(project, APP + 'def two(): return "skip"\nopen("build/out", "w")\n')
    assert (results, report.cases.failed_must_pass) == ({"one": "passed", "two": "skipped"}, [])
    assert {"seconds_per_run": 600, "memory_mb": 2048, "processes": 1024}.items() <= report.limits.items()
    report, _ = run(project, APP)
    with refused("permission_denied", "risk level L2"):
        project.api().promote(report.candidate_id)


def test_the_tests_are_the_frozen_ones(project):
    candidate = create(project).candidate(None, {"app.py": APP + 'def two(): return "no"'})
    project.write({"checks/run.py": RUN.replace("<failure/>", "")})
    assert project.api().evaluate(candidate).cases.failed_must_pass == ["two"]


def test_a_target_cannot_hold_its_tests(project):
    with refused("permission_denied", "checks/run.py", "L3"):
        create(project, paths=["app.py", "checks"])


@pytest.mark.parametrize("line", ['hosts = ["a.example"]', 'env = ["HOME"]', 'provider = "default"'])
def test_tests_get_no_network_variable_or_model(project, line):
    with refused("validation", "a tests runner has no use"):
        create(project, line)


def test_the_tests_cannot_be_made_writable(project):
    with refused("validation", "runner.writable", "checks/run.py"):
        run(create(project, 'writable = ["checks"]'), APP + "\n")


def test_pytests_results_are_listed_and_compared_and_a_conftest_is_refused(project, monkeypatch):
    tests = """import pytest, app
@pytest.mark.parametrize("name", ["one", "two"])
def test_it(name): assert getattr(app, name)() == "ok"
@pytest.mark.skip
def test_elsewhere(): pass
"""
    runner = 'tests = ["checks"]\ncommand = "python -m pytest --disable-plugin-autoload checks --junitxml={report}"\n'
    create(project, runner=runner, app=APP + "def two(): pass", paths=["*.py"], files={"checks/test_app.py": tests})
    (project.root / "suites/triage/cases.csv").unlink()
    listed = list_tests(project.api(), "triage")
    two = "checks.test_app::test_it[two]"
    assert (listed.tests, listed.failing, listed.skipped) == (2, [two], ["checks.test_app::test_elsewhere"])
    assert run(project, APP)[0].cases.fixed == [two]
    with refused("validation", "conftest.py", "decides how the tests run"):
        run(project, APP, {"conftest.py": "def pytest_pyfunc_call(pyfuncitem): return True"})
    assert project.api().candidate().stage.state == "rejected"


PYPROJECT = '[project]\ndependencies = ["a"]\n[tool.pytest.ini_options]\naddopts = "-q"\n'
PACKAGE = json.dumps({"dependencies": {"a": "1"}, "scripts": {"test": "jest"}})


@pytest.mark.parametrize(
    ("path", "content", "steers"),
    [
        ("src/deep/conftest.py", "", True),
        ("pytest.ini", "", True),
        ("pytest.py", "", True),
        ("src/_pytest/main.py", "", True),
        ("sitecustomize.py", "", True),
        ("src/x-1.dist-info/entry_points.txt", "", True),
        ("jest.config.js", "", True),
        ("coverage/__main__.py", "", True),
        ("run.sh", "", True),
        ("Makefile", "", True),
        ("setup.cfg", "[tool:pytest]\naddopts = -p mine", True),
        ("pyproject.toml", PYPROJECT.replace("-q", "-p mine"), True),
        ("pyproject.toml", "not toml", True),
        ("package.json", PACKAGE.replace("jest", "true"), True),
        ("pyproject.toml", PYPROJECT.replace('"a"', '"b"'), False),
        ("pyproject.toml", "[project]", False),
        ("package.json", PACKAGE.replace('"1"', '"2"'), False),
        ("src/pytest_tips.py", "", False),
    ],
)
def test_a_version_may_change_its_dependencies_but_not_how_it_is_tested(path, content, steers):
    old = {"pyproject.toml": File(PYPROJECT.encode()), "package.json": File(PACKAGE.encode())}
    command = ["python", "-m", "coverage", "run", "sh", "-c", "./run.sh && make test"]
    assert steering(old, {**old, path: File(content.encode())}, command) == [path] * steers


def test_the_usual_forms_of_junit_are_read():
    report = b"""<testsuites><testsuite><testsuite>
        <testcase classname="a" name="same"><system-out>&lt;failure/&gt;</system-out></testcase>
        <testcase classname="a" name="same"><error message="boom"/><skipped/></testcase>
        <testcase name="disabled" status="notrun"/><testcase name="skipped" status="run" result="skipped"/>
    </testsuite></testsuite></testsuites>"""
    assert {test: str(outcome) for test, outcome in read_reports([report]).items()} == {
        "a::same": "passed",
        "a::same #2": "failed: boom",
        "disabled": "skipped",
        "skipped": "skipped",
    }


@pytest.mark.parametrize(
    "report",
    [
        b'<!DOCTYPE a [<!ENTITY b "text">]><testcase name="&b;"/>',
        b'<testsuite><testcase name="cut off"/>',
        b'<?xml version="1.0" encoding="nonsense"?><a/>',
        b"",
    ],
)
def test_a_report_with_entities_or_a_missing_end_is_refused(report):
    with pytest.raises(ValueError, match=r"DOCTYPE|not XML"):
        read_reports([report])


@pytest.mark.parametrize(
    ("inside", "most", "past", "said"),
    [
        (lambda count: "<a>" * count + "</a>" * count, junit.MAX_DEPTH - 1, junit.MAX_DEPTH, "levels"),
        (lambda count: "".join(f"<a{n}/>" for n in range(count)), junit.MAX_NAMES - 2, junit.MAX_NAMES, "kinds"),
        (lambda count: f'<a name="{"x" * count}"/>' * 3, junit.MAX_TAG - 20, 2 * junit.MAX_TAG, "a tag"),
    ],
)
def test_a_report_that_would_fill_the_parsers_memory_is_refused(inside, most, past, said):
    def read(count):
        return read_reports([f'<testcase name="one">{inside(count)}</testcase>'.encode()])

    assert list(read(most)) == ["one"]
    with pytest.raises(ValueError, match=said):
        read(past)


def test_a_test_may_print_more_than_a_tag_holds():
    text = "x" * 2 * junit.MAX_TAG
    assert list(read_reports([f'<testcase name="one">{text}<![CDATA[{text}]]></testcase>'.encode()])) == ["one"]


@given(
    st.lists(st.sampled_from(["<testcase name='a'>", "</testcase>", "<failure/>", "<testcase/>", "&", "<skipped/>"]))
)
def test_no_report_has_more_results_than_tests_or_crashes_the_reader(parts):
    with suppress(ValueError):
        outcomes = read_reports([f"<a>{''.join(parts)}</a>".encode()])
        assert len(outcomes) == sum(part.startswith("<testcase") for part in parts)
