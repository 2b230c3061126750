import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.cases.reading import read, refusal, values


@pytest.mark.parametrize(
    ("file", "text", "lines"),
    [
        ("c.jsonl", '\ufeff{"a": "x"}\r\n\r\n{"A": "y"}', [1, 3]),
        ("c.jsonl", '[{"a": "x"}, {"a": "y"}]', [1, 1]),
        ("c.json", '[\n {"a": "x"},\n {\n"a": "y"}\n]\n', [2, 3]),
        ("c.json", '{"cases": [\n{"a": "x"},\n{"a": "y"}]}', [2, 3]),
        ("c.yaml", "# cases\n- a: x\n\n- {a: y}\n", [2, 4]),
        ("c.YML", "---\ncases:\n  - a: x\n  - a: y\n", [3, 4]),
    ],
)
def test_each_record_is_a_case_that_knows_its_line(file, text, lines):
    assert [(case.values, case.place) for case in read(text, file).cases] == [
        ({"a": value}, f"{file} line {line}") for value, line in zip("xy", lines, strict=True)
    ]


def test_one_jsonl_record_that_holds_a_list_is_one_case():
    assert values('{"messages": [{"role": "user"}]}', "c.jsonl") == [{"messages": [{"role": "user"}]}]


def test_columns_are_the_union_of_the_keys():
    table = read('{"a": 1}\n{"b": 2}', "c.jsonl")
    assert (table.columns, table.cases[1].values) == (("a", "b"), {"b": 2})


@pytest.mark.parametrize("label", ["no", "Yes", "off", "007", "1.10", "1e3", "0x1F", "12:30", "2024-01-02", ".nan"])
def test_yaml_leaves_labels_as_they_were_typed(label):
    assert values(f"- label: {label}\n  no: x", "c.yaml") == [{"label": label, "no": "x"}]


def test_yaml_gives_json_spellings_their_types():
    (case,) = values("- {a: 7, b: 0.5, c: false, d: null, e: '7', f: !!str 7, g: {price: 1.50}}", "c.yaml")
    assert json.dumps([*case.values()]) == '[7, 0.5, false, null, "7", "7", {"price": 1.5}]'


def test_yaml_aliases_and_merges_share_values():
    text = "- &first {context: &long some text, label: a}\n- {<<: *first, label: b}\n- {context: *long, label: c}"
    assert values(text, "c.yaml") == [{"context": "some text", "label": label} for label in "abc"]


BOMB = "- k0: &a0 [x, x]\n" + "".join(f"  k{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
TOWER = "- k0: &a0 [x]\n" + "".join(f"  k{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100))


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("c.json", "", "there are no cases"),
        ("c.json", "[]", "there are no cases"),
        ("c.json", '{"a": 1}', "not with a list of cases"),
        ("c.json", '[{"a": 1}\n{"a": 2}]', "expected a comma"),
        ("c.json", '[{"a": 1}', "the end of the list"),
        ("c.json", '{"cases": [{"a": 1}], "assert": []}', "the end of the list"),
        ("c.json", '[\n"text"]', "line 2: 'text' is not a case"),
        ("c.json", "```json\n[]\n```", "Markdown fence"),
        ("c.jsonl", '{"a": 1}\n{"a": ', "line 2: this is not valid JSON"),
        ("c.jsonl", '{"a": 1}\n{"a": 1, "a": 2}', "line 2: the key 'a' appears twice"),
        ("c.jsonl", '{"a": 1}\n{}', "line 2: the case is empty"),
        ("c.jsonl", '{"": 1}', "a column has no name"),
        ("c.jsonl", '{"a": NaN}', "NaN or infinite"),
        ("c.jsonl", '{"a": "\\ud800"}', "half of a character"),
        ("c.jsonl", '{"a": ' + "9" * 5000 + "}", "too many digits"),
        ("c.jsonl", '{"a": ' + "[" * 99 + "]" * 99 + "}", "nested more than 64 deep"),
        ("c.jsonl", '{"a": ' + "[" * 100_000, "nested more than 64 deep"),
        ("c.yaml", "# nothing\n", "there are no cases"),
        ("c.yaml", "a: 1\n", "not a list of cases"),
        ("c.yaml", "cases:\n- a: 1\nassert: x\n", "line 3: there is more in the file"),
        ("c.yaml", "- a: 1\n  a: 2\n", "line 2: the key 'a' appears twice"),
        ("c.yaml", "- a: 1\n---\n- a: 2\n", "line 2: a second document"),
        ("c.yaml", "- a: 1\n- a: b: c\n", "line 2: this is not valid YAML"),
        ("c.yaml", "- a: é\n- a: \x1b\n", "line 2: there is a control character"),
        ("c.yaml", "- a: {{ name }}\n", "a key is not text"),
        ("c.yaml", "- a: !!python/object/apply:os.getpid []\n", "is not supported"),
        ("c.yaml", "- &loop {a: *loop}\n", "no finished anchor"),
        ("c.yaml", "- {<<: text}\n", "not a mapping"),
        ("c.yaml", "- a: " + "[" * 99 + "]" * 99, "nested more than 64 deep"),
        ("c.yaml", "- a: " + "[" * 100_000, "nest"),
        ("c.yaml", TOWER, "nested more than 64 deep"),
        ("c.yaml", BOMB, "aliases grow the file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_refused_with_its_cause(file, text, said):
    assert said in refusal(text, file)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.fixed_dictionaries({"a": VALUES}), min_size=1, max_size=3))
def test_what_a_json_or_yaml_writer_wrote_comes_back_unchanged(records):
    assert values(json.dumps(records, ensure_ascii=False, indent=1), "c.json") == records
    assert values("\n".join(json.dumps(record, ensure_ascii=False) for record in records), "c.jsonl") == records
    assert values(yaml.safe_dump(records), "c.yaml") == records
