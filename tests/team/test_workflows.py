"""The commands of the written workflows, run against a bare remote."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.project import BIN, GOOD, POOR, git

SOURCE = f"git+https://example.com/forge.git@{'a' * 40}"
AUTOMATIC = 'rule = "improve"\nauto_promote = true\n'


def commands(project, host):
    if host == "github":
        jobs = yaml.safe_load(project.read(".github/workflows/forge.yml"))["jobs"]
        return {
            name: next(s["run"] for s in job["steps"] if s.get("name") == name.title()) for name, job in jobs.items()
        }
    jobs = yaml.safe_load(project.read(".gitlab-ci.yml"))
    after_installing = jobs[".forge"]["before_script"][3:]
    return {name[6:]: "\n".join(after_installing + job["script"]) for name, job in jobs.items() if "script" in job}


@pytest.mark.parametrize("host", ["github", "gitlab"])
def test_a_change_is_gated_released_observed_and_rolled_back(team, tmp_path, host):
    first = team.start(shared=False, policy=AUTOMATIC, target=f'observations = "{tmp_path}/in"')
    first.forge("init", "--ci", host, "--source", SOURCE)
    base, scripts = first.commit(), commands(first, host)

    def job(name, status, *options):
        git(first.root, "push", "-q")
        clone = team.clone(f"{name}-{len(list(tmp_path.iterdir()))}", *options, init=False)
        # GitLab's jobs push to a URL with a token in it, which here stands for the bare remote.
        git(clone.root, "config", f"url.{team.remote}.insteadOf", "https://forge:token@gitlab.invalid/team/app.git")
        env = {
            **os.environ,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RUNNER_TEMP": str(tmp_path / "runner"),
            "CI_PROJECT_DIR": str(clone.root),
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_SERVER_FQDN": "gitlab.invalid",
            "CI_PROJECT_PATH": "team/app",
            "FORGE_PUSH_TOKEN": "token",
        }
        done = subprocess.run(["bash", "-ec", scripts[name]], cwd=clone.root, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    job("release", 0)
    first.write({"prompts/triage.md": GOOD})
    first.commit()
    assert "Qualified" in job("gate", 0, "--depth=2")
    assert "promoted" in job("release", 0)
    first.api().pull()
    folder = tmp_path / "in" / "triage" / first.active()
    folder.mkdir(parents=True)
    (folder / "99990101-a.jsonl").write_text('{"format":1}\n' + f"{json.dumps({'accuracy': 0})}\n" * 200)
    assert "Rolled back" in job("observe", 1, "--depth=1")
    first.api().pull()
    first.api().export("triage", first.root)
    assert (first.read(), first.api().verify().ok) == (POOR, True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_github_workflow(project):
    project.create(provider='api_key_env = "MODEL_KEY"\n').forge("init", "--ci", "github", "--source", SOURCE)
    assert "MODEL_KEY: ${{ secrets.MODEL_KEY }}" in project.read(".github/workflows/forge.yml")
    done = subprocess.run(["actionlint"], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_existing_pipeline_is_kept_and_an_unpinned_source_is_refused(project):
    project.create(files={".gitlab-ci.yml": "build: {script: make}\n"})
    project.forge("init", "--ci", "gitlab", "--source", "pulsing-forge", status=2)
    assert project.json("init", "--ci", "gitlab", "--source", SOURCE)["ci"]["path"] == ".gitlab/forge.yml"
    assert project.read(".gitlab-ci.yml") == "build: {script: make}\n"
