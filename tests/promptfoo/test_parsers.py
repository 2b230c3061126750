"""The small languages inside a promptfoo project."""

import contextlib
import csv
import io
import json
import shutil
import subprocess

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol.errors import ForgeError
from forge_evolution.cases import read_cases
from forge_evolution.promptfoo import patterns
from forge_evolution.promptfoo.gaps import Untranslatable
from forge_evolution.promptfoo.importer import dump_cases
from forge_evolution.promptfoo.sheets import read_sheet, split_items
from forge_evolution.scorers.normalization import code_units

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
PIECES = r"a b 1 é 😀 . ^ $ | * + ? {2} {,2} ( ) (?: (?= (?! [ [^ ] - \d \D \s \S \w \W \b \n \. \x61 \A".split()  # noqa: SIM905
OUTPUTS = ["", "a", "ab", "aa1", "a\n", "a\rb", "a b", "\xa0", "é", "😀", "\u0661", "a{,2}", "A", "-", "]", "."]
MATCH = """
const [patterns, outputs] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const match = (pattern) => { try { return outputs.map((one) => new RegExp(pattern).test(one)) } catch { return null } };
console.log(JSON.stringify(patterns.map(match)));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_a_translated_pattern_matches_what_javascript_matches(random):
    written = ["".join(random.choices(PIECES, k=random.randint(1, 6))) for _ in range(400)]
    done = subprocess.run(["node", "-e", MATCH], input=json.dumps([written, OUTPUTS]), capture_output=True, text=True)
    for pattern, theirs in zip(written, json.loads(done.stdout), strict=True):
        try:
            compiled = regex.compile(patterns.translate(pattern))
            ours = [bool(compiled.search(code_units(output))) for output in OUTPUTS]
        except Untranslatable, regex.error:
            ours = None
        assert ours == theirs, pattern


@given(st.lists(TEXT, min_size=1))
def test_a_sheet_keeps_every_var_as_written(cells):
    csv.writer(sheet := io.StringIO()).writerows([["text", "__expected"], *([cell, "a"] for cell in cells)])
    assert [test["vars"]["text"] for _, test in read_sheet(sheet.getvalue(), "t.csv", ",")] == cells


@given(st.text('a,;"\n\r _'))
def test_any_sheet_is_read_or_refused(text):
    with contextlib.suppress(ForgeError):
        assert all(set(test["vars"]) == {"text"} for _, test in read_sheet(f"text,__expected\n{text}", "t.csv", ","))


@given(st.lists(TEXT))
def test_quoted_items_keep_their_commas(items):
    assert split_items(", ".join('"' + item.replace("\\", "\\\\").replace('"', '""') + '"' for item in items)) == items


@given(TEXT | st.sampled_from(["1e3", "007", "no", "null", "~", ".5", "+1", "2025-01-01", " a\n", "a\r\nb"]))
def test_text_reaches_the_suite_unchanged(text):
    table = read_cases(dump_cases([{"id": "a", "text": text}]).encode(), "cases.yaml")
    assert table.cases[0].values["text"] == text
