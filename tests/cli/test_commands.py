import json
import os
import pty
import subprocess

import pytest

from tests.project import BIN, GOOD, POOR, Project


def test_the_whole_loop_by_the_contract(project, tmp_path):
    first = project.create().json("status")["targets"]["triage"]["content_hash"]
    project.write({"prompts/triage.md": GOOD})
    assert "forge candidate create triage" in project.forge("status").stdout
    created = project.json("candidate", "create", "triage", "--goal", "Be right")
    identifier = created["candidate_id"]
    assert created["risk_level"] == "L0"

    shown = project.forge("eval", "run", "--full").stdout
    for words in ("33.3%", "100.0%", "+66.7", "40 fixed, 0 broken", "Qualified.", f"forge promote {identifier[:8]}"):
        assert words in shown
    report = project.json("eval", "show")
    assert (report["verdict"], report["cases"]["run"], report["model_calls"]) == ("qualified", 60, 120)
    assert len(project.forge("eval", "show", "--results").stdout.splitlines()) == 60

    assert project.json("promote", status=2)["error"]["code"] == "validation"
    assert project.json("promote", identifier[:6], status=4)["error"]["code"] == "permission_denied"
    project.forge("approve", identifier)
    assert project.json("promote", identifier)["content_hash"] == created["content_hash"] == project.active()
    project.forge("export", "triage", tmp_path / "out")
    assert (tmp_path / "out/prompts/triage.md").read_text() == GOOD

    worse = project.candidate(POOR)
    assert project.json("eval", "run", worse, status=1)["verdict"] == "rejected"
    assert "+Colour: {{ text }} red" in project.forge("candidate", "diff").stdout
    assert "rejected" in project.forge("candidate", "show").stdout
    assert project.json("candidate", "archive")["state"] == "archived"
    assert [found["candidate_id"] for found in project.json("candidate", "list")["candidates"]] == [worse, identifier]

    assert project.json("rollback", "triage", "--reason", "Second thoughts")["content_hash"] == first
    events = [json.loads(line) for line in project.forge("log", "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    audit = {
        "ok": True,
        "events": len(events),
        "head": events[-1]["hash"],
        "revisions": 0,
        "sessions": 0,
        "problems": [],
    }
    assert project.json("verify") == audit


@pytest.mark.parametrize(("answer", "status", "state"), [("y", 0, "observing"), ("n", 4, "qualified")])
def test_at_a_terminal_promote_shows_the_change_and_asks(project, answer, status, state):
    candidate = project.create().qualified()
    ours, theirs = pty.openpty()
    process = project.start("promote", stdin=theirs, stderr=theirs, stdout=theirs)
    seen = b""
    while b"[y/N]" not in seen:
        seen += os.read(ours, 4096)
    os.write(ours, f"{answer}\n".encode())
    assert (process.wait(60), project.state(candidate)) == (status, state)
    assert b"+Colour: {{ text }}" in seen
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stats"], "Did you mean 'status'"),
        (["status"], "forge init"),
        (["rollback", "triage"], "--reason"),
        (["eval", "run", "--fast"], "--fast"),
    ],
)
def test_bad_usage_is_exit_2_with_a_json_error(tmp_path, arguments, words):
    error = Project(tmp_path).json(*arguments, status=2)["error"]
    assert error["code"] == "validation"
    assert words in error["message"] + error["hint"]


def test_model_output_and_goals_stay_text(project, model):
    hostile = "\x1b]0;title\x07\n::error::x\r##[error]y \u202e"
    model.answer = lambda body: "red" if "red red" in body["messages"][0]["content"] else hostile
    project.create(count=3).write({"prompts/triage.md": f"::stop-commands::x\x1b[2J\n{GOOD}"})
    project.api().create_candidate("triage", hostile)
    printed = project.forge("eval", "run", status=1).stdout
    assert "\\x1b]0;title" in printed
    for command in (["log"], ["candidate", "show"], ["candidate", "diff"], ["eval", "show", "--results"]):
        printed += project.forge(*command).stdout
    assert not {"\x1b", "\x07", "\r", "\u202e"} & set(printed)
    assert "##[" not in printed
    assert not any(line.lstrip().startswith("::") for line in printed.splitlines())


def test_init_keeps_files_that_exist_and_registers_only_new_targets(project):
    project.create()
    config = project.read(".pulsing/forge.toml")
    project.write({"prompts/triage.md": GOOD})
    assert project.json("init")["registered"] == {}
    assert project.read(".pulsing/forge.toml") == config
    assert project.json("status")["targets"]["triage"]["drift"] == ["prompts/triage.md"]


def test_the_controller_imports_nothing_from_the_workspace(project):
    project.create().write({"pygit2.py": "raise SystemExit(9)"})
    project.forge("status", env={"PYTHONPATH": str(project.root)})


def test_a_missing_controller_is_explained(project):
    error = project.create().json("status", status=3, env={"FORGE_CONTROLLER": "/nowhere"})["error"]
    assert "FORGE_CONTROLLER" in error["message"]


def test_doctor_finds_a_missing_key(project):
    project.create(provider='api_key_env = "TEST_KEY"\n')
    assert "TEST_KEY is not set" in project.forge("doctor", status=1).stdout
    assert project.json("doctor", env={"TEST_KEY": "x"})["ok"]


def test_help_imports_no_library():
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([BIN / "forge", "--help"], capture_output=True, text=True, env=env, check=True)
    assert "rollback" in done.stdout
    assert "forge.cli.verbs" in done.stderr
    assert not [name for name in ("typer", "pydantic", "pygit2", "rich") if name in done.stderr]
