"""What judges an agent is out of its reach, wherever the workspace keeps it."""

import venv

import pytest

from forge import ForgeEnvironment, ToolSettings
from forge.workspace.layout import Workspace
from forge.workspace.sources import working_files
from forge_evolution.judge import Judge
from tests.project import Project, cases
from tests.refusals import refused

PROVIDER = """
[providers.own]
api = "python"
function = "models/own.py:reply"
files = ["models/*.json"]
python = "model-env/bin/python"
"""
SUITE = """
cases = "../data/cases.csv"
train = "train.csv"
scorer_files = ["lib/*.txt"]
scorer_python = "scorer-env/bin/python"

[runner]
provider = "own"

[[scorers]]
name = "accuracy"
type = "python"
function = "lib/score.py:score"
"""


def changeable(root, backend, paths):
    def attempts(path):
        yield "Write", {"file_path": path, "content": "x"}
        yield "Bash", {"command": f"echo x >> {path} || mv {path} moved"}

    with ForgeEnvironment(root, sandbox_policy=backend).runtime() as runtime:
        return [path for path in paths if not all(runtime.call_tool(*one).is_error for one in attempts(path))]


def test_cases_that_were_added_from_the_workspaces_root_are_read_only(tmp_path, backend):
    project = Project(tmp_path)
    project.write({"cases.csv": cases(30), "triage.md": "{{ text }}"})
    project.api().add_target(tmp_path / "triage.md", tmp_path / "cases.csv", provider={"model": "mock"})
    assert changeable(tmp_path, backend, ["cases.csv", "triage.md"]) == ["triage.md"]


def test_every_file_that_the_controller_takes_for_the_judge_is_read_only(root, backend):
    project = Project(root)
    project.edit(".pulsing/forge.toml", '"suites/triage"', '"evals/suite.toml"')
    project.write(
        dict.fromkeys(["models/own.py", "models/a.json", "models/notes", "lib/score.py", "lib/a.txt", "lib/app.py"], "")
        | dict.fromkeys(["data/cases.csv", "evals/train.csv", "train.csv"], cases(3))
        | {"evals/suite.toml": SUITE, ".pulsing/forge.toml": project.read(".pulsing/forge.toml") + PROVIDER}
    )
    for name in ("model-env", "scorer-env"):
        venv.create(root / name, symlinks=True)
    workspace = Workspace(root)
    frozen = Judge("triage", workspace.config(), working_files(workspace)).files
    assert {"models/a.json", "lib/score.py", "data/cases.csv", "evals/train.csv"} < set(frozen)
    free = ["models/notes", "lib/app.py", "train.csv"]
    assert changeable(root, backend, [*frozen, "model-env/lib/new.pth", "scorer-env/pyvenv.cfg", *free]) == free


def test_trusted_tests_are_read_only(root, backend):
    suite = '[runner]\ntype = "tests"\ntests = ["checks"]\n'
    Project(root).write({"suites/triage/suite.toml": suite, "checks/test_app.py": "", "app.py": ""})
    assert changeable(root, backend, ["checks/test_app.py", "checks/conftest.py", "app.py"]) == ["app.py"]


def test_a_suite_that_cannot_be_read_leaves_nothing_unprotected(root):
    (root / "suites/triage/suite.toml").write_text("cases = ../cases.csv")
    with refused("validation", "suites/triage/suite.toml", "line 1"):
        ForgeEnvironment(root).runtime()


@pytest.mark.parametrize("pattern", ["*.pem", ".env.?", "**/secret"])
def test_a_pattern_that_would_hide_nothing_is_refused(root, pattern):
    with refused("validation", "takes no patterns"):
        ForgeEnvironment(root, settings=ToolSettings(hidden=[pattern])).runtime()


def test_a_hidden_path_may_not_be_a_link_that_alone_keeps_a_file_from_tools(root):
    environment = ForgeEnvironment(root, settings=ToolSettings(hidden=[".env"]))
    (root / ".env").symlink_to("../outside/secret")
    assert environment.runtime().call_tool("Read", {"file_path": ".env"}).code == "permission_denied"
    (root / ".env").unlink()
    (root / ".env").symlink_to("production.env")
    with refused("validation", ".env is a symbolic link"):
        environment.runtime()
