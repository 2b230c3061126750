"""Each archive is a workspace as an earlier Forge left it. Never make one again: a new format gets one beside it."""

import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

import forge
from tests.project import GOOD, Project

ARCHIVES = sorted(Path(__file__).parent.glob("workspace-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_what_an_earlier_forge_stored_opens_whole_and_can_be_worked_on(archive, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="tar")
    project, history = Project(tmp_path), forge.Workspace(tmp_path)
    api = project.api(clock=lambda: datetime(2027, 2, 1, tzinfo=UTC))
    audit = api.verify()
    assert (audit.problems, audit.events, audit.revisions) == ([], 33, 2)
    waiting, withdrawn, active, rejected = api.candidates()
    assert [one.stage.state for one in (withdrawn, active, rejected)] == ["rolled_back", "observing", "rejected"]
    assert len(project.rows(api.report(rejected.id))) >= 6 and api.observe("triage").guards[0].results == 2
    assert forge.active("triage", tmp_path / "published").render(text="x")[0]["content"] == "One. Colour: x"

    api.promote(waiting.id, approve=True)
    api.rollback("triage", "a test")
    assert project.read() == f"One. {GOOD}"
    history.restore(history.history().revisions[-1], ["notes.txt"])
    assert project.read("notes.txt") == "first\n" and api.verify().ok
