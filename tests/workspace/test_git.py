"""What an agent leaves for git to find never runs outside the sandbox."""

import sys

import pytest

from forge import ForgeEnvironment
from tests.project import POOR, Project, git

# The gate asks git which files are edited only if one has these line endings.
EDIT = r"printf 'Colour: {{ text }}\r\n' > prompts/triage.md"
OWN_SETTINGS = "cd library; rm .git; cp -r ../.git/modules/library .git; sed -i /worktree/d .git/config"
FETCHER = "git config remote.origin.promisor true; git config remote.origin.uploadpack 'MARK; false'"
BARE = r"""mkdir objects refs; echo 'ref: refs/heads/main' > HEAD
printf '[core]\nrepositoryformatversion = 0\nworktree = %s\nfsmonitor = "MARK; false"\n' "$PWD" > config"""


@pytest.fixture
def plant(tmp_path):
    """Runs an agent's script, and gives the file that appears if MARK ever runs."""

    def plant(project, script):
        with ForgeEnvironment(project.root).runtime() as runtime:
            command = f"set -e; {script}".replace("MARK", f"touch {tmp_path / 'ran'}")
            result = runtime.call_tool("Bash", {"command": command})
            assert not result.is_error, result.content
        return tmp_path / "ran"

    return plant


def gate_and_release(project):
    git(project.root.parent, "init", "-q", "--bare", "origin")
    git(project.root, "remote", "add", "origin", project.root.parent / "origin")
    for words in (["gate", "--base", "HEAD"], ["release"]):
        assert "Traceback" not in "".join(project.start(*words).communicate())


@pytest.mark.parametrize(
    "script",
    [
        "git config core.fsmonitor 'MARK; false'",
        "git config filter.own.clean 'MARK; cat'; echo '* filter=own' > .gitattributes; touch notes.txt",
        f"{FETCHER}; rm -r .git/objects/*",
        f"{FETCHER}; rm .git/objects/$(git rev-parse HEAD: | sed 's,..,&/,')",
        f"{FETCHER}; rm .git/objects/$(git rev-parse HEAD:notes.txt | sed 's,..,&/,')",
    ],
    ids=["monitor", "filter", "commit", "tree", "blob"],
)
def test_a_submodules_settings_run_nothing(project, tmp_path, plant, script):
    library = Project(tmp_path / "library")
    library.write({"notes.txt": "Notes\n"})
    git(library.root, "init", "-q")
    library.commit()
    project.write({"prompts/triage.md": POOR})
    git(project.root, "init", "-q")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library.root, "library")
    project.create(paths=["prompts", "library"], runner='type = "prompt"\nprompt = "prompts/triage.md"\n').commit()
    ran = plant(project, f"{EDIT}; {OWN_SETTINGS}; {script}")
    gate_and_release(project)
    assert not ran.exists()


def test_a_hooks_folder_in_the_project_runs_nothing(project, plant):
    project.create(files={"a.md": ""}).commit()
    git(project.root, "config", "core.hooksPath", ".husky")
    hook = ".husky/post-index-change"
    ran = plant(project, f"{EDIT}; mkdir .husky; echo 'MARK' > {hook}; chmod +x {hook}; touch -d 2001-01-01 a.md")
    gate_and_release(project)
    assert not ran.exists()


def test_the_users_filter_does_not_import_an_agents_module(project, plant):
    project.create().commit()
    git(project.root, "config", "filter.strip.clean", f"{sys.executable} -m stripout")
    git(project.root, "config", "filter.strip.required", "true")
    module = """echo 'import os; os.system("MARK")' > stripout.py"""
    ran = plant(project, f"{module}; echo '* filter=strip' > .gitattributes; touch -d 2001-01-01 prompts/*")
    gate_and_release(project)
    assert not ran.exists()
    plant(project, EDIT)
    project.forge("gate", "--base", "HEAD")
    assert not ran.exists()


@pytest.mark.parametrize("in_a_checkout", [False, True])
def test_a_folder_made_to_pass_for_a_repository_is_refused(project, tmp_path, plant, in_a_checkout):
    if in_a_checkout:
        git(tmp_path, "init", "-q")
    project.create(repository=False).forge("checkpoint")
    ran = plant(project, BARE)
    for verb in ("checkpoint", "status", "undo"):
        assert "remove the file HEAD" in project.forge(verb, status=2).stderr
    (project.root / "HEAD").unlink()
    project.forge("undo")
    assert not ran.exists() and not (project.root / "config").exists()
