"""Each guide's commands, as written: evaluation, a person's approval, promotion and a complete rollback."""

import os
import pty
import re
import select
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

from forge.workspace.sources import read_folder
from tests.project import Project

GUIDES = Path(__file__).parents[2] / "docs" / "targets"


def type_in(_, verb, *arguments):
    """In this process, since starting the command anew for each line would take most of the time."""
    command = typer.main.get_command(import_module(f"forge_evolution.cli.{verb}").app)
    with command.make_context(verb, list(arguments)) as context:
        assert not command.invoke(context)


def confirm(project, *arguments):
    keyboard, terminal = pty.openpty()
    try:
        said = b""
        os.write(keyboard, b"y\n")
        with project.start(*arguments, stdin=terminal, stdout=terminal, stderr=terminal) as process:
            while process.poll() is None:
                if select.select([keyboard], [], [], 0.05)[0]:
                    said += os.read(keyboard, 4096)
        assert process.returncode == 0, said
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize(
    ("guide", "level"), [("skill", "L0"), ("workflow", "L0"), ("tool-schema", "L1"), ("code", "L2")]
)
def test_a_starter_is_released_and_rolled_back_as_its_guide_says(tmp_path, monkeypatch, guide, level):
    block = re.search(r"```sh\n(.*?)```", (GUIDES / f"{guide}.md").read_text(), re.DOTALL)[1]
    demo, (_, folder), (_, better, draft), create, evaluate, promote, rollback = map(shlex.split, block.splitlines())
    monkeypatch.chdir(tmp_path)
    type_in(*demo)
    monkeypatch.chdir(folder)
    project = Project(tmp_path / folder)
    api, first = project.api(), read_folder(project.root, ["**"])
    shutil.copyfile(project.root / better, project.root / draft)
    type_in(*create)
    type_in(*evaluate)
    candidate, report = api.candidate().candidate, api.report()
    assert candidate.risk_level == level
    assert report.metrics[report.metric].delta > 0

    def active():
        return api.status().targets[candidate.target_ref].content_hash

    assert api.review().lacks_approval
    confirm(project, *promote[1:])
    assert (active(), len(api.candidate().approvals)) == (candidate.content_hash, 1)
    type_in(*rollback)
    assert (active(), project.state(candidate.candidate_id)) == (candidate.baseline_ref, "rolled_back")
    assert read_folder(project.root, ["**"]) == first
    assert api.verify().ok
