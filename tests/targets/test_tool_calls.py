import asyncio

import pytest

from forge_evolution.cases import read_cases
from forge_evolution.scorers import Attempt
from tests.refusals import refused
from tests.scorers.suites import scoring_of

FIND, PAY = {"name": "find", "arguments": {"id": 1}}, {"name": "pay", "arguments": {"id": 1, "now": True}}
FIND_OTHER = {"name": "find", "arguments": {"id": 2}}
TABLE = read_cases(b"text\nanything\n", "cases.csv")


def passes(calls, **scorer):
    scoring = scoring_of([{"type": "tool_calls", "name": "it", **scorer}], TABLE)
    return asyncio.run(scoring.score(TABLE.cases[0], Attempt("", 0, None, calls), None)).values["it"] == 1


@pytest.mark.parametrize(
    ("calls", "scorer", "result"),
    [
        ([FIND, PAY], {"value": "find, pay"}, True),
        ([PAY, FIND], {"value": "find, pay"}, False),
        ([PAY, FIND], {"value": "find, pay", "ordered": False}, True),
        ([FIND, PAY], {"value": "pay"}, False),
        ([FIND, PAY], {"value": "pay", "extra_calls": True}, True),
        ([FIND], {"value": "find, find", "extra_calls": True}, False),
        ([FIND, FIND_OTHER], {"value": ["find", FIND], "ordered": False}, True),
        ([FIND_OTHER], {"value": FIND}, False),
        ([PAY], {"value": {"name": "pay", "arguments": {"id": 1}}}, False),
        ([PAY], {"value": {"name": "pay", "arguments": {"id": 1}}, "extra_arguments": True}, True),
        ([PAY], {"value": {"name": "pay", "arguments": {"now": 1}}, "extra_arguments": True}, False),
        ([{"name": "find", "arguments": '{"id": '}], {"value": "find"}, False),
        ([], {"value": []}, True),
        ([FIND], {"value": "[]"}, False),
        ([PAY], {"type": "contains", "of": "tool_calls", "value": '"now": true'}, True),
    ],
)
def test_calls_are_compared_as_the_options_say(calls, scorer, result):
    assert passes(calls, **scorer) is result


@pytest.mark.parametrize("value", ['[{"name": "find", "args": {}}]', "[{", "find,", [{"name": "a", "arguments": 1}]])
def test_an_unusable_expectation_is_found_before_any_call(value):
    with refused("validation", "cannot use"):
        passes([], value=value)
