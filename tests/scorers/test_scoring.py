import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.errors import ForgeError
from forge_evolution.scorers import pattern
from tests.scorers.suites import Suite, refusal, score, scores, table_of

EQUALS = {"type": "equals", "value": "a"}


@pytest.mark.parametrize(
    ("scorers", "said"),
    [
        ([], "nothing checks this case"),
        (["equals"], "a scorer is a table with a 'type'"),
        ([{"type": "equal"}], "suite.toml: scorers[1]: unknown scorer type 'equal'. Did you mean 'equals'?"),
        ([{"type": "equals", "expectd": "text"}], "Did you mean 'expected'?"),
        ([{"type": "equals", "expected": "txt"}], "Did you mean 'text'?"),
        ([{"type": "equals"}], "add 'expected' (a column) or 'value'"),
        ([EQUALS | {"expected": "text"}], "not both"),
        ([EQUALS | {"normalize": ["lower"]}], "'trim', 'case', 'punctuation' or 'separators'"),
        ([EQUALS, EQUALS], "two scorers are called 'equals'"),
        ([EQUALS | {"name": "assertions"}], "Rename the scorer"),
        ([EQUALS | {"name": " "}], "empty name"),
        ([{"type": "contains", "value": "?", "normalize": ["punctuation"]}], "nothing is left of it"),
        ([{"type": "regex", "value": ""}], "matches everything"),
        ([{"type": "regex", "value": "("}], "not a regular expression"),
        ([{"type": "regex", "value": "(a{1000}){1000}"}], "counted repeats"),
        ([{"type": "regex", "value": "(?x)(a{1 000}) # many\n {1000}"}], "counted repeats"),
        ([{"type": "regex", "value": "(a{1000})(?#many)(?i){1000}"}], "counted repeats"),
        ([{"type": "regex", "value": "(" * 17 + "a" + ")+" * 17}], "counted repeats"),
        ([{"type": "regex", "value": "(" * 17 + "a" + "){1,}" * 17}], "counted repeats"),
        ([{"type": "regex", "value": "(" * 11 + "a" + "){2}" * 11}], "counted repeats"),
        ([{"type": "json", "schema": {"type": "text"}}], "not a usable JSON Schema: at /type"),
        ([{"type": "json", "schema": {"pattern": "(?=a)"}}], "may not look around"),
        ([{"type": "edit_distance", "value": "a", "max_distance": 1, "threshold": 1}], "not both"),
        ([{"type": "judge", "rubric": " "}], "rubric"),
        ([{"type": "judge", "rubric": "kind", "inputs": ["txt"]}], "Did you mean 'text'?"),
        ([{"type": "python", "function": "grade"}], "'file.py:name'"),
        ([{"type": "python", "function": "c.py:f", "value": 1}], "not 'value'"),
        ([{"type": "latency"}], "max_seconds' is missing"),
    ],
)
def test_a_mistake_in_a_scorer_is_found_before_any_call(scorers, said):
    assert said in refusal(scorers)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("contains", ""),
        ("contains", None),
        ("equals", " "),
        ("equals", ["a"]),
        ("contains_all", []),
        ("contains_any", "a,,b"),
        ("contains_any", "['a']"),
        ("regex", "*"),
        ("numeric", "many"),
        ("numeric", "1,5"),
        ("numeric", "1e999"),
        ("json", "{a: 1}"),
        ("token_f1", "?"),
    ],
)
def test_an_unusable_expected_cell_is_refused_at_its_line(kind, cell):
    table = table_of({"want": "1"}, {"want": cell})
    assert refusal([{"type": kind, "expected": "want"}], table).startswith("cases.jsonl line 2: ")


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize(
    ("scorer", "output"),
    [
        ({"type": "regex", "value": "^(a|aa)+$"}, "a" * 80 + "b"),
        ({"type": "json"}, "[" * 100_000),
        ({"type": "json"}, "[" * 99 + "]" * 99),
        ({"type": "json"}, "9" * 5000),
        ({"type": "json", "schema": {"maxLength": 1}}, '"\\ud800"'),
        ({"type": "json", "find": "inside"}, '{"a":' * 100_000),
        ({"type": "json", "find": "inside"}, " " * 100_000 + '{"a" ' * 1000),
        ({"type": "json", "find": "inside", "value": 1}, "{}" * 10_001),
        ({"type": "numeric", "value": 1}, "1e999999999"),
        ({"type": "numeric", "value": 1}, "9" * 100_000),
        ({"type": "edit_distance", "value": "a" * 100_000}, "b" * 200_000),
        ({"type": "judge", "rubric": "kind"}, "a" * 200_001),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_output_past_a_limit_fails_negated_or_not(monkeypatch, scorer, output, negate):
    monkeypatch.setattr(pattern, "MAX_SECONDS", 0.05)
    result = scores([scorer | {"name": "it", "negate": negate}], output)
    assert result.values == {"it": 0}
    assert result.notes["it"].startswith("could not be scored")


TEXTUAL = ["equals", "contains", "contains_any", "contains_all", "starts_with", "regex", "edit_distance", "token_f1"]
EVERY_LOCAL = [
    *({"type": kind, "value": "1", "normalize": ["trim", "case", "punctuation", "separators"]} for kind in TEXTUAL),
    {"type": "numeric", "value": 1},
    *({"type": "json", "name": find, "find": find, "schema": {"minimum": 1}} for find in ("whole", "fenced", "inside")),
]
PIECES = [*'{}[]":,.-/e019 \n\0\ud800٣²', "```", "####", "\\boxed{", "\\frac{1}{0}", "NaN", '{"a":', "\\u"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_output_gets_a_score_from_every_scorer(output):
    result = scores(EVERY_LOCAL, output)
    assert len(result.values) == len(EVERY_LOCAL)
    assert all(0 <= value <= 1 for value in result.values.values())
    assert all(note.isprintable() for note in result.notes.values())


def test_latency_and_cost_pass_up_to_their_limits():
    assert [score({"type": "latency", "max_seconds": 2}, "", seconds=seconds) for seconds in (2, 2.1)] == [1, 0]
    assert [score({"type": "cost", "max_usd": 0.01}, "", cost=cost) for cost in (0, 0.01, 0.011)] == [1, 1, 0]


def test_an_unknown_cost_is_an_error_rather_than_free():
    with pytest.raises(ForgeError, match="price is unknown"):
        score({"type": "cost", "max_usd": 1}, "", cost=None)


def test_specs_survive_being_stored():
    suite = Suite.model_validate({"scorers": EVERY_LOCAL})
    assert Suite.model_validate_json(suite.model_dump_json()).model_dump() == suite.model_dump()
    assert suite.model_dump()["scorers"][-1]["schema"] == {"minimum": 1}


def test_a_suite_of_equals_loads_no_heavy_library():
    program = """
import sys
from pydantic import TypeAdapter
from forge_evolution.cases import read_cases
from forge_evolution.scorers import ScorerSpec, Scoring
Scoring([TypeAdapter(ScorerSpec).validate_python({"type": "equals", "value": "a"})], read_cases(b"a\\n1", "c.csv"), "")
print({"regex", "rapidfuzz", "jsonschema_rs", "yaml"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
