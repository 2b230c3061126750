"""A real workspace to test in. The model answers with the last word of the prompt, and a case ends in its label."""

import json
import os
import subprocess
import sys
from pathlib import Path

from forge_evolution.controller import Controller
from forge_evolution.running.job import Options

BIN = Path(sys.executable).parent
LABELS = ("red", "green", "blue")
GOOD = "Colour: {{ text }}\n"
POOR = "Colour: {{ text }} red\n"
"""Right on a third of the cases."""

SCORER = '[[scorers]]\nname = "accuracy"\ntype = "equals"\nexpected = "label"\n'


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"]
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def cases(count):
    return "id,text,label\n" + "".join(f"c{n},thing {n} {LABELS[n % 3]},{LABELS[n % 3]}\n" for n in range(count))


class Project:
    def __init__(self, root, url=None):
        self.root = Path(root)
        self.url = url

    def create(
        self,
        *,
        prompt=POOR,
        count=60,
        policy='rule = "improve"\n',
        suite="",
        runner='type = "prompt"\n',
        scorers=SCORER,
        provider="params = { temperature = 0 }\n",
        paths=("prompts",),
        target="",
        files=(),
        repository=True,
    ):
        self.root.mkdir(parents=True, exist_ok=True)
        if repository:
            git(self.root, "init", "-q")
        self.write(
            {
                ".pulsing/forge.toml": f'[targets.triage]\npaths = {json.dumps(list(paths))}\nsuite = "suites/triage"\n'
                f'policy = ".pulsing/policies/triage.toml"\n{target}\n'
                f'[providers.default]\nbase_url = "{self.url}"\nmodel = "mock"\n{provider}',
                ".pulsing/policies/triage.toml": policy,
                "suites/triage/suite.toml": f'cases = "cases.csv"\n{suite}\n[runner]\n{runner}\n{scorers}',
                "suites/triage/cases.csv": cases(count),
                **({} if prompt is None else {"prompts/triage.md": prompt}),
                **dict(files),
            }
        )
        self.api().init()
        return self

    def api(self, **settings):
        return Controller(self.root, **{"actor": "ada", **settings})

    def write(self, files):
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, path="prompts/triage.md"):
        return (self.root / path).read_bytes().decode()

    def edit(self, path, old, new):
        assert old in self.read(path)
        self.write({path: self.read(path).replace(old, new)})

    def commit(self, message="change"):
        git(self.root, "add", "-A")
        git(self.root, "commit", "-q", "--allow-empty", "-m", message)
        return git(self.root, "rev-parse", "HEAD")

    def candidate(self, prompt=GOOD, files=()):
        self.write({**({} if prompt is None else {"prompts/triage.md": prompt}), **dict(files)})
        return self.api().create_candidate("triage", "a test").id

    def evaluate(self, prompt=GOOD, files=(), **options):
        return self.api().evaluate(self.candidate(prompt, files), Options(**options))

    def qualified(self, prompt=GOOD, files=()):
        report = self.evaluate(prompt, files)
        assert report.verdict == "qualified", report.reason
        return report.candidate_id

    def release(self, prompt=GOOD, files=()):
        return self.api().promote(self.qualified(prompt, files), approve=True)

    def active(self):
        return self.api().status().targets["triage"].content_hash

    def state(self, candidate):
        return self.api().candidate(candidate).stage.state

    def kinds(self):
        return [event["kind"] for event in self.api().log()]

    def rows(self, report):
        return list(report.rows(self.api().ledger().artifacts.get))

    def start(self, *arguments, env=None, **settings):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
        env = {**os.environ, **(env or {})}
        return subprocess.Popen([BIN / "forge", *map(str, arguments)], cwd=self.root, text=True, env=env, **pipes)

    def forge(self, *arguments, status=0, env=None):
        """Runs the real command, and checks its exit status."""
        process = self.start(*arguments, env=env)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, f"{out}\n{err}"
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **settings):
        return json.loads(self.forge(*arguments, "--json", **settings).stdout)
