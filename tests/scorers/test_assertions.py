import pytest

from forge_evolution.cases import read_cases
from tests.scorers.suites import Answering, refusal, scores, scoring_of, table_of


def has(text, **options):
    return {"type": "contains", "value": text} | options


def outcome(assertions, output, **options):
    return scores([], output, table_of({"text": "hi", "assert": assertions}), **options).values["assertions"]


@pytest.mark.parametrize(
    ("assertions", "good", "bad"),
    [
        (has("a"), "a", "b"),
        ([has("a"), has("b", negate=True)], "a", "a b"),
        ([has("a"), has("b", weight=0)], "a", "b"),
        ({"threshold": 0.75, "checks": [has("a", weight=3), has("b"), has("c", weight=0)]}, "a", "b c"),
        ({"threshold": 0.75, "checks": [has("a"), {"type": "token_f1", "value": "a b"}]}, "a c", "a c d"),
        ([{"type": "token_f1", "value": "a b"}], "b a", "a"),
        ([has("a"), {"threshold": 0.5, "checks": [has("b"), has("c")]}], "a c", "a"),
        ({"threshold": 0.6, "checks": [{"weight": 3, "checks": [has("a"), has("b")]}, has("c")]}, "a c", "a"),
        ({"type": "regex", "value": "^a..$", "utf16": True}, "a😀", "a😀😀"),
        ({"type": "edit_distance", "value": "a", "max_distance": 1, "utf16": True}, "ab", "a😀"),
        ('[{"type": "contains", "value": "a"}]', "a", "b"),
        ("{type: contains, value: 1.10}", "v1.10", "v1.1"),
    ],
)
def test_all_checks_must_pass_unless_a_threshold_weighs_them(assertions, good, bad):
    assert (outcome(assertions, good), outcome(assertions, bad)) == (1, 0)


def test_a_verdict_decides_alone_and_its_score_counts_under_a_threshold():
    check = {"type": "python", "function": "c.py:f"}
    function = Answering({"pass": True, "score": 0.2})
    assert outcome([check], "", services=function) == 1
    assert outcome({"checks": [check], "threshold": 0.3}, "", services=function) == 0


def test_a_function_gets_the_arguments_of_its_check():
    function = Answering(True)
    assert outcome([{"type": "python", "function": "c.py:f", "arguments": {"most": 3}}], "", services=function) == 1
    assert function.asked == [("c.py:f", "", {"text": "hi", "assert": {"most": 3}})]


def test_the_note_names_each_failed_check():
    table = read_cases(b'text,assert\nhi,"[{type: contains, value: a}, {type: latency, max_seconds: 0.5}]"', "c.csv")
    assert scores([], "b", table).notes == {"assertions": "contains 'a'; latency: took 1 s"}


def test_yaml_numbers_that_differ_only_in_spelling_are_different_checks():
    table = read_cases(b"- {assert: {type: equals, value: 1.1}}\n- {assert: {type: equals, value: 1.10}}", "c.yaml")
    assert [scores([], "1.10", table, case=case).values["assertions"] for case in (0, 1)] == [0, 1]


def test_every_case_gets_every_metric():
    table = table_of({"text": "a", "assert": [has("x")]}, {"text": "b"})
    assert scores([has("y")], "y", table, case=1).values == {"contains": 1, "assertions": 1}


def test_the_needs_of_assertions_join_those_of_the_suite():
    own = [
        {"type": "python", "function": "own.py:f"},
        {"type": "judge", "rubric": "kind", "provider": "strong"},
        {"type": "equals", "expected": "gold"},
    ]
    scorers = [{"type": "python", "function": "all.py:f", "expected": "label"}, {"type": "judge", "rubric": "true"}]
    scoring = scoring_of(scorers, table_of({"text": "a", "Label": "b", "Gold": "c", "assert": own}))
    assert scoring.graded == {"python": True, "judge": False, "assertions": False}
    assert scoring.hidden == {"Label", "Gold"}
    assert scoring.providers == {"default", "strong"}
    assert scoring.functions == {"all.py:f", "own.py:f"}


@pytest.mark.parametrize(
    ("assertions", "said"),
    [
        (None, "nothing checks this case"),
        ([], "nothing checks this case"),
        ([has("a", weight=0)], "nothing checks this case"),
        ({"threshold": 0, "checks": [has("a")]}, "nothing checks this case"),
        ([{"threshold": 0, "checks": [has("a")]}], "nothing checks this case"),
        ([has("a"), {"checks": [{"type": "contain"}]}], "assert 2.1: "),
        ("refund", "is not a list of checks"),
        ("[{type: contains", "not valid YAML"),
        ('{"type": "json", "type": "regex"}', "appears twice"),
        ({"treshold": 1, "checks": []}, "Did you mean 'threshold'?"),
        ([has("a"), {"type": "contain"}], "assert 2: scorer: unknown scorer type 'contain'. Did you mean 'contains'?"),
        ([has("a", weight=-1)], "weight"),
        ([has("")], "nothing is left of it"),
        ([{"type": "equals", "expected": "gold"}], "'gold' is empty"),
    ],
)
def test_a_mistake_in_an_assertion_names_its_case(assertions, said):
    message = refusal([], table_of({"gold": "a", "assert": has("a")}, {"text": "b", "assert": assertions}))
    assert message.startswith("cases.jsonl line 2")
    assert said in message
