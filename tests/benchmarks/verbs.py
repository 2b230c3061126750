"""The verbs through the command line, Python, HTTP and MCP, on a new ledger and on one of many Candidates.

python -m tests.benchmarks.verbs [--candidates 10000] [--keep FOLDER]

The floor is a Python that only imports the libraries which every such command needs.
"""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import httpx2
import pygit2

from forge import ForgeAgent, ForgeEnvironment, RemoteForgeClient, Workspace
from forge.protocol.events import new_id
from forge.protocol.files import File
from forge.workspace.sources import working_files
from forge_evolution.candidates import freeze
from forge_evolution.context import Capability
from forge_evolution.judge import Judge
from tests.benchmarks.timing import cost_of, mock_server
from tests.project import GOOD, Project, cases, git
from tests.tools.over_mcp import connected
from tests.web.serving import Server

FLOOR = "import gc; gc.disable(); import pygit2, typer, pydantic\nclass Model(pydantic.BaseModel): name: str"
READ = ("Read", {"file_path": "prompts/triage.md"})


def grow(project, count):
    """Real Candidates, one command each. Only the syncs are left out, which changes nothing that is stored."""
    api = project.api()
    judge = Judge("triage", api.workspace.config(), working_files(api.workspace))
    api.ledger()
    pygit2.settings.enable_fsync_gitdir(False)
    for number in range(count):
        with api.transaction(api.command(Capability.CREATE, None, number)) as transaction:
            freeze(transaction, judge, {"prompts/triage.md": File(f"{number} {GOOD}".encode())}, "a change")
    pygit2.settings.enable_fsync_gitdir(True)


def commands(project):
    return lambda *words: lambda: project.forge(*words)


def edit(project):
    project.write({"prompts/triage.md": f"{new_id()} {GOOD}"})


def by_command(project):
    forge = commands(project)
    edit(project)
    yield "candidate create", forge("candidate", "create", "triage", "--goal", "a change")
    candidate = project.api().candidate().id
    yield "eval run", forge("eval", "run", "--no-cache")
    yield "eval show", forge("eval", "show")
    yield "status", forge("status")
    yield "candidate show", forge("candidate", "show")
    yield "candidate diff", forge("candidate", "diff")
    yield "candidate list", forge("candidate", "list", "--limit", 20)
    yield "approve", forge("approve", candidate)
    yield "promote", forge("promote", candidate)
    yield "observe", forge("observe", "triage")
    yield "rollback", forge("rollback", "triage", "--reason", "a test")
    yield "export", forge("export", "triage", project.root.with_name(new_id()))
    yield "deny", forge("deny", project.qualified(f"{new_id()} {GOOD}"))
    yield "candidate archive", forge("candidate", "archive")
    yield "log", forge("log", "--limit", 20)
    yield "checkpoint", forge("checkpoint")
    edit(project)
    for verb in ("history", "diff", "undo"):
        yield verb, forge(verb)
    yield "restore", forge("restore", "latest")
    yield "tool call", forge("tool", "call", READ[0], json.dumps(READ[1]))
    yield "policy check", forge("policy", "check", "git push")
    yield "run", forge("run", "say something")
    for verb in ("list", "show", "events", "close"):
        yield f"session {verb}", forge("session", verb)
    yield "doctor", forge("doctor")


def once(project):
    """Those that change what the others would cost, or that cannot be repeated."""
    forge, remote = commands(project), project.root.with_suffix(".git")
    yield "verify", forge("verify")
    yield "gc", forge("gc")
    git(remote.parent, "init", "-q", "--bare", remote)
    git(project.root, "remote", "add", "origin", remote)
    project.commit()
    git(project.root, "push", "-q", "origin", "main")
    yield "push, the first", forge("push")
    edit(project)
    yield "gate", forge("gate", "--base", "HEAD")
    project.commit()
    yield "release", forge("release")
    yield "push", forge("push")
    git(remote.parent, "clone", "-q", remote, clone := project.root.with_suffix(".clone"))
    yield "pull, the first", commands(Project(clone))("pull")
    project.api().promote(project.api().candidate().id, approve=True)
    yield "pull", commands(Project(clone))("pull")


def setting_up(folder, url):
    """Those that make a workspace or a target, in a new one."""
    project = Project(folder)
    project.write({"prompts/triage.md": GOOD, "cases.csv": cases(200)})
    git(folder, "init", "-q")
    forge = commands(project)
    yield "demo", forge("demo", folder.with_suffix(".demo"))
    yield "init", forge("init")
    yield (
        "target add",
        forge("target", "add", "prompts/triage.md", "--cases", "cases.csv", "--model", "mock", "--base-url", url),
    )
    project.edit(".pulsing/forge.toml", "\n[targets.triage]", '\n[targets.triage]\npublish = "published"')
    yield "publish", forge("publish", "triage")
    yield "split", forge("split", "triage")
    # The active version gets every case right, so the search spends its calls and finds nothing.
    yield "evolve", lambda: project.forge("evolve", "triage", "--max-calls", 600, "--proposer", "few-shot", status=1)
    shutil.copytree(Path(__file__).parents[1] / "promptfoo/projects/triage", imported := folder.with_suffix(".import"))
    yield "import", commands(Project(imported))("import", "promptfoo", ".")


def by_python(project):
    api = project.api()
    edit(project)
    yield "candidate create", lambda: api.create_candidate("triage", "a change")
    candidate = api.candidate().id
    yield "eval run", api.evaluate
    yield "status", api.status
    yield "candidate show", api.candidate
    yield "promote", lambda: api.promote(candidate, approve=True)
    yield "observe", lambda: api.observe("triage")
    yield "rollback", lambda: api.rollback("triage", "a test")
    yield "checkpoint", Workspace(project.root).checkpoint
    with ForgeEnvironment(project.root).runtime() as runtime:
        for _ in range(3):
            yield "tool call", lambda: runtime.call_tool(*READ)
    with asyncio.Runner() as loop:
        agent = ForgeAgent(project.root)
        for _ in range(3):
            yield "run", lambda: loop.run(agent.run("say something"))
        loop.run(agent.client.close())


def by_http(project):
    def get(route):
        return lambda: http.get(f"{server.origin}/api/{route}", params={"token": server.token}).raise_for_status()

    with Server(project.root) as server, httpx2.Client(trust_env=False, timeout=None) as http:
        get("releases/targets")()
        for name, route in (("status", "targets"), ("candidate list", "candidates"), ("log", "log")):
            yield name, get(f"releases/{route}")
        yield "session list", get("sessions")
        with asyncio.Runner() as loop:
            agent = ForgeAgent(RemoteForgeClient(server.url))
            for _ in range(3):
                yield "run", lambda: loop.run(agent.run("say something"))
            loop.run(agent.client.close())


def by_mcp(project):
    with connected(project.root) as (portal, client):
        for _ in range(3):
            yield "tool call", lambda: portal.call(client.call_tool, *READ)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--candidates", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="Where the long ledger is made once, and copied from.")
    asked = parser.parse_args()
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, mock_server() as url:
        settings = {"prompt": GOOD, "count": 20, "policy": 'rule = "no_new_failures"\n'}
        kept = Project(asked.keep or Path(scratch, "kept"), "http://127.0.0.1:1/v1")
        if not kept.root.exists():
            grow(kept.create(**settings), asked.candidates)
        shutil.copytree(kept.root, Path(scratch, "long"))
        long, new = Project(Path(scratch, "long")), Project(Path(scratch, "new"), kept.url).create(**settings)
        for project in (long, new):
            project.edit(".pulsing/forge.toml", kept.url, url)

        def take(way, steps):
            for size, project in (("new", new), ("long", long)):
                for verb, act in steps(project):
                    start = time.perf_counter()
                    act()
                    seconds[verb, way, size].append(time.perf_counter() - start)

        for _ in range(asked.rounds):
            seconds["floor"].append(cost_of([sys.executable, "-c", FLOOR]).seconds)
            for way, steps in (("command", by_command), ("Python", by_python), ("HTTP", by_http), ("MCP", by_mcp)):
                take(way, steps)
        take("once", once)
        for verb, act in setting_up(Path(scratch, "first"), url):
            start = time.perf_counter()
            act()
            print(f"{verb:<18}{'setup':<9}{(time.perf_counter() - start) * 1000:>8.1f} ms")
    print(f"floor: {median(seconds.pop('floor')) * 1000:.0f} ms")
    for verb, way in dict.fromkeys(key[:2] for key in seconds):
        new, long = (median(seconds[verb, way, size]) * 1000 for size in ("new", "long"))
        print(f"{verb:<18}{way:<9}{new:>8.1f} ms{long:>9.1f} ms{long / new:>7.2f}x")


if __name__ == "__main__":
    main()
