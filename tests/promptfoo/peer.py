"""Runs real promptfoo on the projects beside this file, and records what it sent and decided.

To rewrite recorded.json:
FORGE_TEST_PROMPTFOO=$(which promptfoo) bwrap --unshare-net --dev-bind / / python -m tests.promptfoo.peer
"""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.mock_model import MockModel

PROJECTS = Path(__file__).with_name("projects")
RECORDED = Path(__file__).with_name("recorded.json")

# Each project's choice of prompt and provider, for Forge and for promptfoo.
CHOICES = {
    "triage": ([], []),
    "extraction": (["--provider", "claude"], ["--filter-providers", "claude"]),
    "assistant": (["--prompt", "2"], ["--filter-prompts", "tone"]),
    "edges": ([], []),
}


def messages(body):
    """The same for both APIs, whether text is given bare or in blocks."""
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    return [[message["role"], _text(message["content"])] for message in system + body["messages"]]


def _text(content):
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def model_for(name):
    replies = json.loads((PROJECTS / name / "replies.json").read_text())

    def answer(body):
        text = messages(body)[-1][1]
        if body["model"] == "grader":
            polite = "idiot" not in text
            return json.dumps({"reason": "the wording", "pass": polite, "score": 0.9 if polite else 0.1})
        return next((reply for cue, reply in replies.items() if cue in text), text.removeprefix("Say: "))

    return MockModel(answer)


def environment(mock):
    return {
        "OPENAI_BASE_URL": mock.url,
        "ANTHROPIC_BASE_URL": mock.url.removesuffix("/v1"),
        "MOCK_URL": mock.url,
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LOCAL_KEY"), "not-a-real-key"),
    }


def summary(mock, results):
    """`results` are pairs of an output and whether it passed. Each tool words its requests to a grader its own way."""
    passes = {}
    for output, passed in results:
        passes.setdefault(output, []).append(passed)
    bodies = [request.body for request in mock.requests if request.body["model"] != "grader"]
    settings = [{k: v for k, v in body.items() if k not in ("messages", "system", "stream")} for body in bodies]
    return {
        "passes": passes,
        "messages": sorted({json.dumps(messages(body), ensure_ascii=False) for body in bodies}),
        "settings": sorted({json.dumps(one, sort_keys=True) for one in settings}),
    }


def run_promptfoo(executable, name, mock):
    # promptfoo reports to its makers that telemetry is off, so its switches are not enough.
    assert len(socket.if_nameindex()) == 1, "run this with loopback only: bwrap --unshare-net --dev-bind / / ..."
    (config,) = (PROJECTS / name).glob("promptfooconfig.*")
    with tempfile.TemporaryDirectory() as home:
        output = Path(home) / "results.json"
        env = {f"PROMPTFOO_DISABLE_{feature}": "1" for feature in ("TELEMETRY", "UPDATE", "SHARING")}
        env |= {"PATH": os.environ["PATH"], "HOME": home, "PYTHONDONTWRITEBYTECODE": "1", **environment(mock)}
        command = [executable, "eval", "-c", config, "--no-cache", "-o", output, *CHOICES[name][1]]
        done = subprocess.run(command, cwd=config.parent, env=env, capture_output=True, text=True, timeout=90)
        # 100 means that some test failed.
        assert done.returncode in (0, 100), done.stdout + done.stderr
        report = json.loads(output.read_text())
    rows = sorted(report["results"]["results"], key=lambda row: row["testIdx"])
    results = [(row["response"]["output"], row["success"]) for row in rows]
    return {"promptfoo": report["metadata"]["promptfooVersion"], **summary(mock, results)}


if __name__ == "__main__":
    recorded = {}
    for project in CHOICES:
        with model_for(project) as model:
            recorded[project] = run_promptfoo(os.environ["FORGE_TEST_PROMPTFOO"], project, model)
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
