import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge_evolution.cases import delimited
from tests.cases.reading import read, refusal, values

SAVED_AS = {
    "plain": 'text,label\n"Hi, there",no\nBye,007\n',
    "excel": '\ufefftext,label\r\n"Hi, there",no\r\nBye,007\r\n',
    "old mac": 'text,label\r"Hi, there",no\rBye,007',
    "doubled line ends": 'text,label\r\r\n"Hi, there",no\r\r\nBye,007\r\r\n',
    "semicolons": "text;label\nHi, there;no\nBye;007\n",
    "tabs": "text\tlabel\nHi, there\tno\nBye\t007\n",
    "pipes": "text|label\nHi, there|no\nBye|007\n",
    "declared delimiter": "sep=:\ntext:label\nHi, there:no\nBye:007\n",
    "blank rows": '\n,\ntext,label\n\n"Hi, there",no\n , \nBye,007\n,\n',
    "title": 'Support cases\ntext,label\n"Hi, there",no\nBye,007\n',
    "padded title": 'Support cases,,\n,,\ntext,label,\n"Hi, there",no,\nBye,007,\n',
    "title with a comma": "Cases, March\ntext;label\nHi, there;no\nBye;007\n",
    "empty columns": ',text,,label,,\n,"Hi, there",,no,,\n,Bye,,007\n',
    "row numbers": ',text,label\n0,"Hi, there",no\n1,Bye,007\n',
    "spaces after commas": 'text, label\n"Hi, there", "no"\nBye, 007\n',
    "reserved column left off": 'text,label,must_pass\n"Hi, there",no\nBye,007,yes\n',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(form):
    assert values(SAVED_AS[form]) == [{"text": "Hi, there", "label": "no"}, {"text": "Bye", "label": "007"}]


def test_a_block_of_notes_above_a_wider_table_is_skipped():
    assert values("Report,March\nOwner,Sam\n\na,b,c\n1,2,3\n") == [{"a": "1", "b": "2", "c": "3"}]


@pytest.mark.parametrize("text", ['text\n"a, b"\nc; d\ne\n', ',text\n0,"a, b"\n1,c; d\n2,e\n'])
def test_one_column_keeps_its_header_and_its_punctuation(text):
    assert values(text) == [{"text": "a, b"}, {"text": "c; d"}, {"text": "e"}]


def test_a_place_is_the_line_on_which_the_row_starts():
    table = read('sep=,\nTitle\n\na,b\n"one\r\ntwo",x\n\nthree,y\n')
    assert [case.place for case in table.cases] == ["cases.csv line 5", "cases.csv line 8"]
    assert table.cases[0].values["a"] == "one\ntwo"


@pytest.mark.parametrize("text", ['a\tb\n"Hi" he said\tx\n', 'a\tb\n"""Hi"" he said"\tx\n'])
def test_tsv_is_read_with_or_without_quoting(text):
    assert values(text, "cases.tsv") == [{"a": '"Hi" he said', "b": "x"}]


def test_a_cell_may_be_far_longer_than_the_csv_modules_default():
    assert len(values(f"a,b\n{'x' * 2_000_000},y\n")[0]["a"]) == 2_000_000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n", "there are no cases"),
        ("a,b\n1,2\nHi, there,3\n", "line 3: '3' is beyond the last column"),
        ("a,b\nHi, there,3\nOh, no,4\n", "line 2: '3' is beyond the last column"),
        ("a,b\n1,2\nTotal\n", "line 3: the row ends before the column 'b'"),
        ('a,b\n1,2\n"open,3\n4,5\n', "line 3: a quote is not closed"),
        ('a,b\n"Hi" he said,3\n', "line 2: a quote is not closed"),
        ("a,b\n1,2\n\ufeffa,b\n3,4\n", "line 3: the header is repeated"),
        ("a,,b\n1,lost,2\n", "line 2: 'lost' is in column 2"),
        ("Text,text\n1,2\n", "line 1: 'Text' and 'text' name the same column"),
        ("a,b;c\n1,2;3\n", "could be separated by ',' or by ';'"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused_at_its_line(text, said):
    assert said in refusal(text)


def test_a_cell_past_the_limit_is_refused():
    assert "line 2: a cell is longer than" in refusal(f"a,b\n{'x' * (delimited.MAX_CELL + 1)},y\n")


CELLS = st.text(st.sampled_from("ab ,;|\t\"'\n\u2028é{}"), max_size=8).map(lambda cell: f"{cell}z")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_comes_back_unchanged(rows, delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([("text", "label"), *rows])
    assert values(written.getvalue()) == [{"text": text, "label": label} for text, label in rows]
