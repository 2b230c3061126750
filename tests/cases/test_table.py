import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol.errors import ForgeError
from forge_evolution.cases import aliases, files, table
from tests.cases.reading import read, refusal, values


def test_ids_come_from_the_id_column_or_the_position_among_the_cases():
    assert [case.id for case in read("ID,a\n 007 ,x\n7,y\n").cases] == ["007", "7"]
    assert [case.id for case in read("Title\n\na,b\nx,1\n\ny,2\n").cases] == ["case-1", "case-2"]


def test_reserved_columns_leave_the_values():
    cases = read("a,Must Pass,Assert\nx,TRUE,[1]\ny,, \nz,no,\n")
    assert cases.columns == ("a",)
    assert [(case.values, case.must_pass, case.assertions) for case in cases.cases] == [
        ({"a": "x"}, True, "[1]"),
        ({"a": "y"}, False, None),
        ({"a": "z"}, False, None),
    ]


def test_a_column_is_found_whatever_its_case_and_spacing():
    cases = read(" Customer Message ,Label\nx,y\n")
    assert cases.cases[0].values[cases.column("customer_message", "slice_by")] == "x"
    assert cases.column(" LABEL", "slice_by") == "Label"


def test_a_misspelt_column_is_refused_with_the_nearest_name():
    with pytest.raises(ForgeError, match="slice_by names the column 'lable'") as caught:
        read("text,label\nx,y\n").column("lable", "slice_by")
    assert caught.value.hint == "Did you mean 'label'?"


def test_a_heading_serves_under_the_names_a_template_would_use():
    assert aliases("text") == ("text",)
    assert aliases("Customer Message") == ("Customer Message", "Customer_Message", "customer_message")
    assert aliases("Price (USD)")[-1] == "price_usd"
    assert aliases("उत्तर") == ("उत्तर",)


@pytest.mark.parametrize("file", ["c.csv", "c.yaml"])
def test_case_data_is_never_rendered(file):
    cell = "{{ 6*7 }} {# ${HOME} =1+1 file://x"
    assert values(f"a\n{cell}\n" if file == "c.csv" else f"- a: '{cell}'", file) == [{"a": cell}]


@pytest.mark.parametrize(
    ("data", "file", "said"),
    [
        ("", "c.csv", "there are no cases"),
        ("id,a\n1,x\n1,y\n", "c.csv", "line 3: the id '1' is already used at c.csv line 2"),
        ('{"id": 1}\n{"id": "1"}', "c.jsonl", "line 2: the id '1' is already used"),
        ("id,a\n1,x\n,y\n", "c.csv", "line 3: the id is empty"),
        ('{"id": [1]}', "c.jsonl", "not text or a number"),
        ("a,must_pass\nx,maybe\n", "c.csv", "line 2: must_pass is 'maybe'"),
        ("a,MustPass\nx,true\n", "c.csv", "Call it 'must_pass'"),
        ("- {a: x, assertions: []}", "c.yaml", "Call it 'assert'"),
        ("a b,a_b\n1,2\n", "c.csv", "name the same column"),
        (",".join(f"c{n}" for n in range(1001)), "c.csv", "more than 1,000 columns"),
        (",".join(f"c{n}" for n in range(3000)), "c.csv", "more than 1,000 columns"),
        ("a,b\n1,2\ncafé,3\n".encode("cp1252"), "c.csv", "line 3: the text is not UTF-8. Save the file as UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "c.csv", "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "c.csv", "UTF-16"),
        (b"PK", "c.xlsx", "Save it as .csv"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_refused_with_its_place_and_cure(data, file, said):
    assert said in refusal(data, file)


@pytest.mark.parametrize(
    ("module", "limit", "said"), [(table, "MAX_CASES", "more than 2 cases"), (files, "MAX_BYTES", "larger than")]
)
def test_a_suite_past_a_limit_is_refused(monkeypatch, module, limit, said):
    monkeypatch.setattr(module, limit, 2)
    assert said in refusal("a\n1\n2\n3\n")


PIECES = [*"\n\r\t ,;|\"'[]{}:-#1aé?!%", "- ", ": ", "id", '"a"', "&x ", "*x", "<<", "---", "sep=", "\\", "must_pass"]


@pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "yaml"])
@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_cases_or_a_forge_error(extension, text):
    try:
        cases = read(text, f"c.{extension}")
    except ForgeError as error:
        assert error.message.startswith(f"c.{extension}")
    else:
        assert len({case.id for case in cases.cases}) == len(cases.cases) > 0
        assert all(case.values.keys() <= set(cases.columns) for case in cases.cases)


def test_public_suites_read_whole(public_data):
    assert len(read((public_data / "banking77/banking5.csv").read_bytes()).cases) == 500
    assert len(read((public_data / "gsm8k/test.jsonl").read_bytes(), "test.jsonl").cases) == 1319
