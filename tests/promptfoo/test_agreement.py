"""An imported project sends the requests that promptfoo sends, and passes the cases that it passes."""

import json
import os
import shutil

import pytest
import yaml

from tests.project import Project
from tests.promptfoo import peer

PROMPTFOO = os.environ.get("FORGE_TEST_PROMPTFOO")


def run_forge(name, mock, folder):
    project, env = Project(shutil.copytree(peer.PROJECTS / name, folder / name)), peer.environment(mock)
    prompt = project.json("import", "promptfoo", "--name", name, *peer.CHOICES[name][0], env=env)["paths"][0]
    # A comment makes a new version that sends the same requests.
    project.edit(prompt, "{{", "{# unchanged #}{{")
    project.forge("candidate", "create", name, "--goal", "no change")
    project.forge("eval", "run", "--full", env=env)
    lines = project.forge("eval", "show", "--results").stdout.splitlines()
    rows = {row["case"]: row["baseline"] for row in map(json.loads, lines)}
    in_order = [rows[case["id"]] for case in yaml.safe_load(project.read(f"suites/{name}/cases.yaml"))]
    return peer.summary(mock, [(row["output"], row["scores"]["assertions"] == 1) for row in in_order])


def assert_agreement(ours, theirs):
    for key in ("passes", "messages", "settings"):
        assert ours[key] == theirs[key]
    assert {passed for passes in ours["passes"].values() for passed in passes} == {True, False}


@pytest.mark.parametrize("name", peer.CHOICES)
def test_an_import_agrees_with_a_recording_of_promptfoo(name, tmp_path):
    with peer.model_for(name) as mock:
        assert_agreement(run_forge(name, mock, tmp_path), json.loads(peer.RECORDED.read_text())[name])


@pytest.mark.skipif(not PROMPTFOO, reason="FORGE_TEST_PROMPTFOO does not name a promptfoo executable")
@pytest.mark.parametrize("name", peer.CHOICES)
def test_an_import_agrees_with_promptfoo_on_the_same_server(name, tmp_path):
    with peer.model_for(name) as mock:
        theirs = peer.run_promptfoo(PROMPTFOO, name, mock)
        mock.requests.clear()
        assert_agreement(run_forge(name, mock, tmp_path), theirs)
