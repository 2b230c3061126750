"""The manual's examples, run as they are written, with the mock in place of a model."""

import asyncio
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from forge_evolution import demo
from forge_evolution.controller import Controller
from forge_evolution.views.terminal import show_report
from tests.docs.manual import blocks, tokens
from tests.project import BIN, GOOD, Project

QUEUES = {"charged": "billing", "invoice": "billing", "password": "login", "crashes": "bug"}


def test_getting_started_goes_from_an_empty_folder_to_a_rollback(tmp_path, model):
    model.answer = lambda body: next(queue for word, queue in QUEUES.items() if word in str(body["messages"]))
    steps = [
        token.content if token.info == "sh" else shlex.join([sys.executable, "-c", token.content]) + "\n"
        for token in tokens("docs/getting-started.md")
        if token.type == "fence"
    ]
    script, replaced = re.subn(r"--model \S+", f"--model mock --base-url {model.url}", "".join(steps))
    assert replaced == 1
    person = {f"GIT_{role}_{part}": "ada@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    env = {**os.environ, **person, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as screen:
        screen.write(b"y\n")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, **streams) as shell:
            os.close(terminal)
            said = b""
            # Linux ends a terminal's output with an error.
            with suppress(OSError):
                while piece := screen.read(4096):
                    said += piece
    assert shell.returncode == 0, said.decode()
    project = Project(tmp_path)
    assert project.api().candidate().stage.state == "rolled_back"
    assert project.read().startswith("Which queue")


@pytest.mark.parametrize("page", ["evolve", "production", "revisions", "sessions", "tools"])
def test_a_pages_python_runs(page, project, monkeypatch):
    project.create(count=20, policy='rule = "no_new_failures"\n').write({"prompts/triage.md": GOOD})
    if page == "evolve":
        project.api().split("triage")
    monkeypatch.chdir(project.root)
    programs = [block for block in blocks(f"docs/{page}.md", "python") if re.search(r"(?m)^(import|from) forge", block)]
    assert programs
    for program in programs:
        if "forge.active" in program:
            # It starts threads that last as long as the process.
            subprocess.run([sys.executable, "-c", program], check=True)
        else:
            exec(compile(program, page, "exec"), {})


def test_the_controllers_example_promotes_even_under_an_event_loop(project, monkeypatch):
    project.create(count=20).write({"prompts/triage.md": GOOD})
    monkeypatch.chdir(project.root)
    (program,) = blocks("docs/commands.md", "python")

    async def notebook():
        exec(program, {})

    asyncio.run(notebook())
    assert project.api().candidate().stage.state == "observing"


def test_the_readmes_verdict_is_the_demos(tmp_path, capsys):
    controller = Controller(demo.create(tmp_path / "demo", None))
    controller.init()
    demo.use_version(controller.workspace.root, "triage", "worse")
    report = controller.evaluate(controller.create_candidate("triage", "Tidy the prompt").id)
    show_report(report, controller.ledger().artifacts.get, examples=1)
    printed = " ".join(capsys.readouterr().out.split())
    (shown,) = blocks("README.md", "text")
    for part in shown.split("\n...\n"):
        assert " ".join(part.split()) in printed
