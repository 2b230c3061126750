import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from forge_evolution.gate.outcome import Finding, Outcome
from forge_evolution.views import markdown
from tests.mock_model import MockModel
from tests.project import GOOD, SCORER, Project

HOSTILE = (
    "<img src=x onerror=alert(1)></code></td>|[a](http://e.example) ![b](c) `x` **y** @team #1 :smile: $z$"
    " www.e.example\x1b[31m\x00\x0b\ufffe\n::error::boom\n##[group]x\n\n# Heading]]>"
)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.prose, self.depth = set(), "", "", 0
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.depth += tag == "code"

    def handle_endtag(self, tag):
        self.depth -= tag == "code"

    def handle_data(self, data):
        self.text += data
        self.prose += "" if self.depth else data


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """The text arrives as an output, an error, a case's id, its input, its slice and a line of the diff."""
    program = "def answer(case):\n    return case['text']\n"
    rows = [{"id": f"{HOSTILE[:40]}{n}", "text": "red", "label": "red", "group": HOSTILE, "n": n} for n in range(8)]
    with MockModel() as model:
        project = Project(tmp_path_factory.mktemp("reports"), model.url)
        files = {
            "prompts/app.py": program,
            "suites/triage/cases.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
            "suites/triage/suite.toml": 'cases = "cases.jsonl"\nslice_by = "group"\n[runner]\ntype = "python"\n'
            f'function = "prompts/app.py:answer"\n{SCORER}',
        }
        project.create(prompt=GOOD, policy='rule = "no_new_failures"\n', files=files).commit()
        worse = f"def answer(case):\n    assert case['n'], {HOSTILE!r}\n    return {HOSTILE!r}\n"
        project.write({"prompts/app.py": worse, "prompts/triage.md": HOSTILE.replace("\0", "")})
        options = ["--markdown", "out/summary.md", "--junit", "out/junit.xml", "--html", "out/report.html"]
        done = project.forge("gate", "--base", "HEAD", *options, status=1, env={"GITHUB_STEP_SUMMARY": "step.md"})
    return project, done.stdout


def test_a_terminal_and_a_ci_log_get_only_text(gated):
    assert "<img src=x" in gated[1]
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|^\s*::|##\[", gated[1], re.MULTILINE)


def test_markdown_gets_only_text(gated):
    text = gated[0].read("out/summary.md")
    assert text == gated[0].read("step.md")
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))
    assert page.tags <= {
        "h2",
        "h3",
        "p",
        "code",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "ul",
        "li",
        "strong",
        "details",
        "summary",
    }
    assert "|[a](http://e.example) ![b](c) `x` **y** @team" in page.text
    assert not re.search(r"@team|#1|:smile:|e\.example|\$z", page.prose)


def test_junit_is_valid_xml(gated):
    (suite,) = ElementTree.fromstring(gated[0].read("out/junit.xml"))
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert r"\x1b[31m\x00" in suite.find("testcase/failure").text


def test_html_gets_only_text_and_fetches_nothing(gated):
    page = Page(gated[0].read("out/report.html"))
    assert {"svg", "circle", "details"} <= page.tags
    assert not page.tags & {"img", "script", "a", "link"}
    assert "<img src=x onerror=alert(1)></code></td>" in page.text


def test_a_summary_of_many_targets_names_each_and_fits_in_a_comment():
    targets = {f"target{number}": Finding("rejected", "It failed. " * 100) for number in range(300)}
    text = markdown.render(Outcome("base", targets, str.encode))
    assert text.count("###") == 300 and "It failed." in text and len(text) <= 65_536
