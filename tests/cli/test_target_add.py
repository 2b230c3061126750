import pytest

from forge.workspace.layout import Workspace
from tests.project import GOOD, POOR, cases
from tests.refusals import refused


@pytest.fixture
def plain(project):
    project.write({"prompts/triage.md": POOR, "data/cases.csv": cases(30)})
    return project


def add(project, prompt="prompts/triage.md", file="data/cases.csv", **options):
    return project.api().add_target(prompt, file, **{"provider": {"model": "mock", "base_url": project.url}, **options})


def test_a_prompt_and_a_csv_reach_a_verdict_with_no_toml_written_by_hand(plain, model):
    arguments = ("--model", "mock", "--base-url", plain.url, "--param", "max_tokens=5")
    added = plain.forge("target", "add", "prompts/triage.md", "--cases", "data/cases.csv", *arguments).stdout
    assert "too small" in added
    assert plain.evaluate(GOOD).verdict == "qualified"
    assert model.requests[0].body.items() >= {"temperature": 0, "max_tokens": 5}.items()


def test_the_rule_fits_the_number_of_cases(plain):
    plain.write({"many.csv": cases(400), "second.md": POOR})
    assert add(plain).rule == "no_new_failures"
    second = add(plain, "second.md", "many.csv", provider=None)
    assert (second.target, second.rule) == ("second", "non_inferior")
    assert set(plain.api().status().targets) == {"triage", "second"}


def test_cases_from_outside_are_copied_in_as_a_spreadsheet_saved_them(plain, tmp_path):
    (tmp_path / "export.csv").write_bytes(b"\xef\xbb\xbfMy tickets;\r\nText;Right Answer\r\n\r\nit is blue;Blue\r\n")
    add(plain, file=tmp_path / "export.csv")
    assert plain.evaluate(GOOD).cases.fixed == ["case-1"]


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({"prompts/triage.md": "Classify {text}"}, {}, ["uses no column", "{{ text }}"]),
        ({"prompts/triage.md": "{{ text }} {{ tone }}"}, {}, ["'tone' is undefined"]),
        ({"prompts/triage.md": "{{ text }} {{ label }}"}, {"expected": "label"}, ["holds expected answers"]),
        ({"data/cases.csv": "text,queue,team\na,b,c\n"}, {}, ["--expected: queue, team"]),
        ({}, {"provider": None}, ["--model"]),
        ({}, {"scorer": "equal"}, ["Did you mean 'equals'"]),
        ({}, {"file": "missing.csv"}, ["missing.csv is not a file"]),
        ({"suites/triage/suite.toml": "mine"}, {}, ["exists already"]),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(plain, files, options, words):
    plain.write(files)
    before = set(plain.root.rglob("*"))
    with refused("validation", *words):
        add(plain, **options)
    assert set(plain.root.rglob("*")) == before


def test_a_model_that_refuses_a_temperature_is_given_none(plain):
    plain.forge(
        "target", "add", "prompts/triage.md", "--cases", "data/cases.csv", "--model", "gpt-5", "--base-url", plain.url
    )
    assert "temperature" not in Workspace(plain.root).config().providers["default"].params
