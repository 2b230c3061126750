"""What an import lists, what it refuses, and what it leaves behind."""

import json

import pytest
import yaml

from forge.protocol.errors import Code
from forge_evolution.promptfoo import import_promptfoo
from tests.project import Project
from tests.refusals import refused

HAS_A = {"type": "contains", "value": "a"}
TEST = {"vars": {"text": "hi"}, "assert": [HAS_A]}
MODEL = "openai:chat:mock"
KEY = "not-a-real-key-0123456789"


@pytest.fixture
def folder(tmp_path):
    return Project(tmp_path / "app")


def configure(folder, files=(), **config):
    config = {"prompts": ["Say {{ text }}"], "providers": [MODEL], "tests": [TEST], **config}
    folder.write({"promptfooconfig.yaml": yaml.safe_dump(config), **dict(files)})


def run(folder, **options):
    return import_promptfoo(folder.api(), ".", **options)


def cases(folder):
    return yaml.safe_load(folder.read("suites/app/cases.yaml"))


def written(folder):
    return {path.relative_to(folder.root).as_posix() for path in folder.root.rglob("*") if path.is_file()}


def test_a_gap_stops_the_import_until_it_is_accepted(folder):
    configure(folder, tests=[TEST | {"assert": [HAS_A, {"type": "javascript", "value": "true"}]}])
    said = folder.forge("import", "promptfoo", status=2).stderr
    assert "promptfooconfig.yaml, test 1" in said
    assert "--accept javascript" in said
    assert written(folder) == {"promptfooconfig.yaml"}

    assert "Accepted: [javascript]" in folder.forge("import", "promptfoo", "--accept", "javascript").stdout
    assert "[javascript]" in folder.read("suites/app/not-imported.txt")
    assert [check["type"] for check in cases(folder)[0]["assert"]] == ["contains"]


def test_every_gap_is_listed_at_once(folder):
    assertions = {
        "similar": {"type": "similar", "value": "a"},
        "regex": {"type": "regex", "value": r"(a)\1"},
        "schema": {"type": "is-json", "value": {"unevaluatedProperties": False}},
        "python": {"type": "python", "value": "context['prompt'] in output"},
        "value-source": {"type": "equals", "value": "file://answer.js"},
        "template": {"type": "equals", "value": "{{ text | title }}"},
        "env": {"type": "equals", "value": "{{ env.HOME }}"},
        "default-grader": {"type": "llm-rubric", "value": "Is kind"},
        "not-contains-json": {"type": "not-contains-json"},
        "contextTransform": HAS_A | {"contextTransform": "output"},
        "config": HAS_A | {"config": {"depth": 1}},
    }
    tests = {
        "test-source": "file://make_tests.py",
        "var-source": TEST | {"vars": {"text": "file://scan.pdf"}},
        "other-target": TEST | {"providers": ["another"]},
        "prefix": TEST | {"options": {"prefix": "Please"}},
        "providerOutput": TEST | {"providerOutput": "a"},
        "asert": {"vars": {"text": "hi"}, "asert": [HAS_A]},
    }
    configure(
        folder,
        {"scan.pdf": "%PDF"},
        prompts=[{"raw": "Say {{ text }}", "function": "f"}],
        providers=[{"id": MODEL, "transform": "output", "config": {"headers": {"x": "y"}, "tools": []}}],
        tests=[*tests.values(), *(TEST | {"assert": [one]} for one in assertions.values())],
        extensions=["file://hooks.py:run"],
        evaluateOptions={"timeoutMs": 5},
    )
    with refused(Code.VALIDATION, "nothing was written") as caught:
        run(folder)
    others = {"function", "transform", "headers", "tools", "extensions", "timeoutMs"}
    assert {gap["kind"] for gap in caught.value.details["gaps"]} == {*assertions, *tests, *others}


def test_what_decides_no_case_is_told_and_needs_no_consent(folder):
    configure(
        folder,
        {".env": "OPENAI_ORGANIZATION=acme\n"},
        providers=[{"id": MODEL, "delay": 5, "config": {"maxRetries": 1}}],
        env={"OPENAI_ORGANIZATION": "acme"},
        outputPath="out.json",
        evaluateOptions={"repeat": 2},
        tests=[
            TEST | {"metadata": {"team": "a"}, "assert": [HAS_A | {"metric": "m"}, HAS_A | {"weight": 0}]},
            {"vars": {"text": "unchecked"}},
        ],
    )
    notes = " ".join(run(folder).notes)
    for word in ("providers.delay", "maxRetries", "OPENAI_ORGANIZATION", ".env", "outputPath", "repeat", "metadata"):
        assert word in notes
    for words in ("'metric'", "weight 0", "nothing can fail: promptfooconfig.yaml, test 2"):
        assert words in notes


def test_a_sheet_that_checks_less_than_it_seems_to_is_told(folder):
    configure(folder, {"t.csv": "text,Expected\nhi,b\n,\n"}, tests="file://t.csv", defaultTest={"assert": [HAS_A]})
    notes = " ".join(run(folder).notes)
    assert "names these vars: Expected" in notes
    assert "t.csv has rows of empty cells" in notes


def test_a_key_is_never_copied(folder):
    provider = {"id": MODEL, "config": {"apiKey": KEY}}
    configure(folder, providers=[provider], tests=[TEST | {"vars": {"text": KEY}}])
    with refused(Code.VALIDATION, "'apiKey' would be copied"):
        run(folder)
    configure(folder, providers=[provider])
    added = run(folder)
    assert "OPENAI_API_KEY" in " ".join(added.notes)
    assert KEY not in json.dumps(added.to_json()) + "".join(map(folder.read, added.written))


def test_the_project_s_code_is_not_run(folder):
    code = f"open({str(folder.root / 'ran')!r}, 'w')\ndef get_assert(output, context): return True\n"
    configure(folder, {"check.py": code}, tests=[TEST | {"assert": [{"type": "python", "value": "file://check.py"}]}])
    assert run(folder).cases == 1
    assert "ran" not in written(folder)


def test_each_prompt_becomes_a_target_of_its_own(folder):
    configure(folder, prompts=["Say {{ text }}", {"raw": "Shout {{ text }}", "label": "loud"}])
    with refused(Code.VALIDATION, "--prompt NUMBER", "2 is loud"):
        run(folder)
    first = run(folder, prompt="1", command_id="once")
    assert run(folder, prompt="1", command_id="once") == first
    with refused(Code.VALIDATION, "--name"):
        run(folder, prompt="loud")
    assert folder.read(run(folder, prompt="loud", name="loud").paths[0]) == "Shout {{ text }}\n"
    assert folder.read(first.paths[0]) == "Say {{ text }}\n"


@pytest.mark.parametrize(
    ("config", "files", "said"),
    [
        ({}, {"promptfooconfig.yaml": "prompts: [a"}, "promptfooconfig.yaml line"),
        ({}, {"promptfooconfig.yaml": "- a"}, "not a promptfoo config"),
        ({"prompts": ["file://make.py:prompt"]}, {}, "no prompt from code"),
        ({"providers": ["python:model.py"]}, {}, "--provider openai:chat:MODEL"),
        ({"tests": [{"vars": {"text": "hi"}}]}, {}, "no test is left"),
        ({"tests": [{"$ref": "#/tests/0"}]}, {}, "leads back to itself"),
        ({"tests": "file://missing.csv"}, {}, "there is no file 'missing.csv'"),
        ({"tests": "file://../outside.csv"}, {"../outside.csv": "text\nhi\n"}, "outside the workspace"),
        ({"tests": [TEST | {"vars": {"text": "file://.env"}}]}, {".env": "A=b"}, "may hold secrets"),
        ({"tests": [TEST | {"vars": {name: ["a"] * 50 for name in "xyz"}}]}, {}, "more than 100,000 tests"),
        ({"tests": "file://t.csv"}, {"t.csv": "text,__expected\n"}, "there are no tests"),
        ({"tests": "file://t.csv"}, {"t.csv": "text;__expected\nhi;a\n"}, "PROMPTFOO_CSV_DELIMITER"),
        ({"tests": "file://t.csv"}, {"t.csv": "text,_expected\nhi,a\n"}, "would check nothing"),
        ({"tests": "file://t.csv"}, {"t.csv": "text,__expected\nhi,a,b\n"}, "t.csv line 2"),
        ({"tests": "file://t.csv"}, {"t.csv": b"text,__expected\n\xe9,a\n"}, "not UTF-8"),
        ({"tests": "file://t.csv"}, {"t.csv": "Report,\ntext,__expected\nhi,a\n"}, "line 2: this row looks like"),
        ({"prompts": ["file://p.json"]}, {"p.json": '[\n{"role": "user",}]'}, "line 2"),
        ({"tests": "file://t.jsonl"}, {"t.jsonl": "{}\n{,}\n"}, "t.jsonl line 2"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(folder, config, files, said):
    configure(folder, files, **config)
    before = written(folder)
    with refused(Code.VALIDATION, said):
        run(folder)
    assert written(folder) == before


def test_scenarios_are_not_expanded_past_the_limit_on_tests(folder, monkeypatch):
    monkeypatch.setattr("forge_evolution.promptfoo.tests.MAX_TESTS", 8)
    scenario = {"config": [{}, {}], "tests": [TEST, TEST]}
    configure(folder, tests=[], scenarios=[scenario] * 3 + ["never reached"])
    with refused(Code.VALIDATION, "more than 8 tests"):
        run(folder)
    configure(folder, tests=[], scenarios=[scenario] * 2)
    assert run(folder) and len(cases(folder)) == 8


def test_a_file_that_every_test_shares_is_not_copied_past_the_limit_on_cases(folder, monkeypatch):
    monkeypatch.setattr("forge_evolution.promptfoo.importer.MAX_BYTES", 2500)
    configure(folder, {"long.txt": "x" * 1000}, tests=[TEST | {"vars": {"text": "file://long.txt"}}] * 5)
    with refused(Code.VALIDATION, "test 3", "the cases come to more than"):
        run(folder)
