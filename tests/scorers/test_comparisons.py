import asyncio

import pytest

from forge_evolution.cases import read_cases
from forge_evolution.scorers import Attempt
from tests.scorers.suites import score, scores, scoring_of, table_of

ALL = ["trim", "case", "punctuation", "separators"]


@pytest.mark.parametrize(
    ("steps", "expected", "output", "passes"),
    [
        ([], "a", "a\n", False),
        (["trim"], " a", "a\n", True),
        (["trim"], "a", "A", False),
        (["case"], "É", "é", True),
        (["punctuation"], "a", '**"`a`".**', True),
        (["punctuation"], "its", "it's", False),
        (["separators"], "top_up failed", "top - up__failed", True),
        (["separators"], "topup", "top up", False),
        (ALL, "card_arrival", ' "Card Arrival".\n', True),
        (ALL, "card_arrival", "\u201c card-arrival \u201d", True),
        (ALL, "card_arrival", "card arrival, probably", False),
        (ALL, "tier_2", "Tier-2", True),
        (ALL, "5", "5.", True),
        (ALL, "5", "...5", True),
        (ALL, "5", "-5", False),
        (ALL, "5", '".5"', False),
        (ALL, "15", "1.5", False),
        (ALL, "x 5", "x -5", False),
        (ALL, "x= 5", "x=-5", False),
        (ALL, "C", "C++", False),
    ],
)
def test_normalisation_ignores_only_what_was_asked(steps, expected, output, passes):
    assert score({"type": "equals", "value": expected, "normalize": steps}, output) == passes


@pytest.mark.parametrize(
    ("scorer", "good", "bad"),
    [
        ({"type": "equals", "value": "a"}, " a\n", "A"),
        ({"type": "equals", "value": True}, "true", "1"),
        ({"type": "equals", "value": 7}, "7", "7.0"),
        ({"type": "equals", "value": ""}, " ", "a"),
        ({"type": "contains", "value": "Refund", "normalize": ["case"]}, "a REFUND is due", "fund"),
        ({"type": "contains", "value": "\n", "normalize": []}, "a\nb", "a b"),
        ({"type": "starts_with", "value": "Dear"}, " Dear Sam", "My Dear"),
        ({"type": "starts_with", "value": "Dear", "normalize": []}, "Dear Sam", " Dear"),
        ({"type": "contains_any", "value": "red, blue"}, "blue sky", "green"),
        ({"type": "contains_any", "value": '["a, b", 7]'}, "a, b", "a"),
        ({"type": "contains_all", "value": ["red", "blue"]}, "blue and red", "blue"),
        ({"type": "regex", "value": r"\d{3}$"}, "code 123 ", "123 4"),
        ({"type": "regex", "value": r"^\D+ X", "normalize": ["case", "separators"]}, "a__x", "1 x"),
        ({"type": "regex", "value": r"(?a)(?<n>\d)\Z", "normalize": []}, "1", "1\n"),
        ({"type": "edit_distance", "value": "kitten", "max_distance": 2}, "sittin", "sitting"),
        ({"type": "edit_distance", "value": "abcde", "threshold": 0.8}, "abcdx", "abcxx"),
        ({"type": "token_f1", "value": "a b", "threshold": 0.5}, "b c", "b c d"),
        ({"type": "numeric", "value": 0.3, "tolerance": 0.1}, "0.4", "0.41"),
        ({"type": "numeric", "value": -200, "relative_tolerance": 0.01}, "-198", "-197"),
        ({"type": "numeric", "value": 1, "find": "first"}, "1 of 2", "2 or 1"),
        ({"type": "numeric", "value": 1, "find": "whole"}, " 1.0\n", "about 1"),
    ],
)
def test_a_scorer_tells_good_from_bad_and_negate_swaps_them(scorer, good, bad):
    assert (score(scorer, good), score(scorer, bad)) == (1, 0)
    assert (score(scorer | {"negate": True}, good), score(scorer | {"negate": True}, bad)) == (0, 1)


@pytest.mark.parametrize(
    ("output", "number"),
    [
        ("She has 16 - 3 = 13, so she makes $1,250.50.", "1250.5"),
        ("The change is -$5", "-5"),
        ("It falls to \u22123.5e2", "-350"),
        ("16-3", "3"),
        ("(4)-3", "3"),
        ("It is **.5**", "0.5"),
        ("Hmm...5", "5"),
        ("1,2,3", "3"),
        ("12 m2", "12"),
        ("3/4 of it", "0.75"),
        (r"So \boxed{\frac{1}{2}}, in 3 steps", "0.5"),
        (r"\boxed{\$70{,}000}", "70000"),
        ("9 * 2\n#### 18\nChecked 2 times", "18"),
        ("#### 1. Add\nThat makes 18", "18"),
        ("12345678901234567891", "12345678901234567891"),
    ],
)
def test_numeric_finds_the_answer_among_words(output, number):
    assert score({"type": "numeric", "value": number}, output) == 1
    assert score({"type": "numeric", "value": "12345678901234567890"}, output) == 0


def test_numeric_takes_the_end_of_a_worked_answer_and_says_what_it_read():
    table = table_of({"answer": "2 * 9 = <<2*9=18>>18\n#### 1,800"})
    assert score({"type": "numeric", "expected": "answer"}, "1800", table) == 1
    assert scores([{"type": "numeric", "expected": "answer"}], "It is 18.", table).notes == {
        "numeric": "read '18' as the answer"
    }


def test_numeric_accepts_each_gsm8k_solution_and_no_wrong_one(public_data):
    table = read_cases((public_data / "gsm8k/test.jsonl").read_bytes(), "test.jsonl")
    scoring = scoring_of([{"type": "numeric", "expected": "answer"}], table)

    async def total(change):
        attempts = [(case, Attempt(change(case.values["answer"]), 0, None)) for case in table.cases]
        return sum([(await scoring.score(*attempt, None)).values["numeric"] for attempt in attempts])

    assert asyncio.run(total(lambda answer: answer.replace("####", "The answer is") + ".")) == 1319
    assert asyncio.run(total(lambda answer: answer + "1")) == 0


@pytest.mark.parametrize(
    ("scorer", "output", "value"),
    [
        ({"type": "edit_distance", "value": "kitten"}, "sitting", 4 / 7),
        ({"type": "edit_distance", "value": "kitten", "negate": True}, "sitting", 3 / 7),
        ({"type": "token_f1", "value": "the cat, the hat"}, "the cat sat", 4 / 7),
        ({"type": "token_f1", "value": "The Cat", "normalize": ["case"]}, "cat the", 1),
        ({"type": "token_f1", "value": "我的卡"}, "我的车", 2 / 3),
        ({"type": "token_f1", "value": "cat"}, "", 0),
    ],
)
def test_similarity_gives_partial_credit(scorer, output, value):
    assert score(scorer, output) == pytest.approx(value)


@pytest.mark.parametrize("number", ["-" + "9" * 400, "9" + ",999" * 133, "0." + "9" * 399], ids=len)
def test_only_digits_count_towards_the_longest_number(number):
    assert score({"type": "numeric", "value": number}, number) == 1


def test_texts_too_long_for_an_edit_distance_are_told_the_limit():
    notes = scores([{"type": "edit_distance", "value": "a" * 100_000}], "b" * 200_000).notes
    assert "10,000,000,000 pairs" in notes["edit_distance"]
