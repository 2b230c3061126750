"""The commands that keep running: how soon each is ready, answers and stops.

python -m tests.benchmarks.services [--rounds 7]

The floor for a start is that of the verbs. For an answer it is one bare request to the mock model.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx2

from forge import ForgeAgent
from forge.cluster import ActorForgeClient, Node
from tests.benchmarks.timing import cost_of, mock_server
from tests.benchmarks.verbs import FLOOR
from tests.cluster.nodes import ENV, PASSPHRASE, Running, worker
from tests.sessions.agents import furnished
from tests.sessions.terminal import Terminal
from tests.tools.over_mcp import connected
from tests.web.serving import Server

PROMPT = "Ask something"
ECHO = """
from forge.cluster import Application

app = Application("echo")

@app.service("echo", route="/echo")
class Echo:
    def __init__(self, context):
        pass

    async def receive(self, message):
        return message
"""


# Each yields the name of what it has just done, or None for what is not to be timed.
def floors(project):
    cost_of([sys.executable, "-c", FLOOR])
    yield "start"
    with httpx2.Client(trust_env=False) as http:
        for name in (None, "answer", "answer"):
            body = {"model": "mock", "messages": [{"role": "user", "content": "say something"}]}
            http.post(f"{project.url}/chat/completions", json=body).raise_for_status()
            yield name


def chat(project):
    with Terminal(project, "chat") as terminal:
        terminal.expect(PROMPT)
        yield "start"
        for name in ("first answer", "answer", "answer"):
            terminal.type("say something\r")
            terminal.expect("tokens")
            terminal.expect(PROMPT)
            yield name
        terminal.type("/quit\r")
        assert terminal.process.wait() == 0
        yield "stop"


def serve(project):
    with Server(project.root):
        yield "start"
    yield "stop"


def mcp(project):
    with connected(project.root):
        yield "start"
    yield "stop"


def node(project):
    with worker(project.root, "--workspace", project.root) as running:
        address = running.address
        yield "start"
        project.forge("cluster", "status", address, env=ENV)
        yield "cluster status"
        with ExitStack() as stack, asyncio.Runner() as loop:
            agent = ForgeAgent(ActorForgeClient(stack.enter_context(Node(address, passphrase=PASSPHRASE))))
            yield "join from Python"
            for name in ("first answer", "answer", "answer"):
                loop.run(agent.run("say something"))
                yield name
            loop.run(agent.client.close())
        yield None
    yield "stop"


def app(project):
    project.forge("app", "check", "echo.py")
    yield "check"
    with Running(project.root, "app", "up", "echo.py") as running:
        url, headers = f"{running.said['url']}/echo", {"authorization": f"Bearer {running.said['token']}"}
        yield "start"
        with httpx2.Client(trust_env=False, headers=headers) as http:
            yield None
            for name, size in (("first answer", 1), ("answer", 1), ("answer", 1), ("answer of 1 MiB", 2**20)):
                assert len(http.post(url, json="x" * size).json()) == size
                yield name
    yield "stop"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=7)
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, mock_server() as url:
        project = furnished(Path(scratch, "project"), url)
        project.write({"echo.py": ECHO})
        for _ in range(parser.parse_args().rounds):
            for service in (floors, chat, serve, mcp, node, app):
                start = time.perf_counter()
                for step in service(project):
                    seconds[service.__name__, step].append(time.perf_counter() - start)
                    start = time.perf_counter()
    for (service, step), found in seconds.items():
        if step:
            print(f"{service:<8}{step:<18}{median(found) * 1000:>8.1f} ms")


if __name__ == "__main__":
    main()
