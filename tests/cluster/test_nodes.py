"""Joining a cluster, and the tool worker that it shares."""

import asyncio
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from forge import ForgeEnvironment, ForgeError
from forge.cluster import Node, peer, tool_worker
from forge.protocol.errors import Code
from tests.cluster.nodes import PASSPHRASE, eventually, running, worker
from tests.refusals import refused
from tests.sessions.agents import in_loop

# What a program that uses Pulsing itself would send: any object, pickled.
PICKLER = """import asyncio, os, sys, pulsing
class Marks:
    def __reduce__(self):
        return os.mkdir, (sys.argv[3],)
async def main():
    await pulsing.init(addr="127.0.0.1:0", seeds=[sys.argv[1]], passphrase=sys.argv[2])
    actor = await pulsing.resolve("forge/evaluator", timeout=30)
    try:
        await actor.ask(Marks())
    except Exception as error:
        print(error, flush=True)
    os._exit(0)
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def node(shared):
    with Node(shared.node.address, passphrase=PASSPHRASE) as joined:
        yield joined


@pytest.mark.parametrize(
    ("variables", "address", "words"),
    [
        ({"FORGE_CLUSTER_PASSPHRASE": ""}, "127.0.0.1:0", "FORGE_CLUSTER_PASSPHRASE is not set"),
        ({"FORGE_CLUSTER_PASSPHRASE": "short"}, "127.0.0.1:0", "16 or more characters"),
        ({"FORGE_CLUSTER_PASSPHRASE": "a" * 40}, "127.0.0.1:0", "easy to guess"),
        ({"FORGE_CLUSTER_PASSPHRASE": "passwordpassword"}, "127.0.0.1:0", "easy to guess"),
        ({"FORGE_CLUSTER_PASSPHRASE": "1234567890123456"}, "127.0.0.1:0", "easy to guess"),
        ({"FORGE_CLUSTER_LEASE": "soon"}, "127.0.0.1:0", "number of seconds"),
        ({"FORGE_CLUSTER_LEASE": "0.99"}, "127.0.0.1:0", "from 1 to 100"),
        ({"FORGE_CLUSTER_LEASE": "100.1"}, "127.0.0.1:0", "from 1 to 100"),
        ({}, "7400", "HOST:PORT"),
        ({}, "http://127.0.0.1:7400", "HOST:PORT"),
        ({}, "127.0.0.1:70000", "HOST:PORT"),
    ],
)
def test_a_node_does_not_start_on_bad_settings(monkeypatch, variables, address, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with refused("validation", words):
        Node(listen=address)


def test_a_peer_cannot_have_an_object_of_its_own_unpickled(shared, tmp_path):
    argv = [sys.executable, "-c", PICKLER, shared.node.address, PASSPHRASE, tmp_path / "mark"]
    assert "only plain data" in subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout
    assert not (tmp_path / "mark").exists()


def test_a_caller_elsewhere_gets_the_nodes_folder_and_rules_and_never_its_passphrase(shared, node, tmp_path):
    shared.place.write({"private/note": "hidden there"})
    with ForgeEnvironment(tmp_path).runtime(tool_worker(node)) as runtime:
        said = runtime.call_tool("shell_command", {"command": "cat notes.txt private/note; env"}).content
    assert ("first" in said, "COLOUR=red" in said) == (True, True)
    assert not [secret for secret in (PASSPHRASE, "sk-of-the-node", "hidden there") if secret in said]
    with ForgeEnvironment(tmp_path, dangerously_disable_sandbox=True).runtime(tool_worker(node)) as runtime:
        assert runtime.call_tool("shell_command", {"command": "true"}).code == "sandbox_violation"
    with refused("worker_lost", "tools/ws/shop/_tools"):
        node.resolve("tools/ws/shoq/_tools", 0)


def test_each_caller_hears_only_its_own_commands(node, tmp_path):
    together = tool_worker(node, "shop")

    def call(number):
        heard = []
        with ForgeEnvironment(tmp_path).runtime(together if number % 2 else tool_worker(node, "shop")) as runtime:
            # None ends before all have begun.
            wait = f"touch here-{number}; until [ $(ls here-* | wc -l) = 4 ]; do sleep 0.05; done"
            command = {"command": f"echo {number}; {wait}; echo {number}", "timeout_ms": 60_000}
            runtime.call_tool("shell_command", command, sink=heard.append)
        return "".join(note.payload["chunk"] for note in heard if note.kind == "exec_output_delta")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, range(4))) == [f"{number}\n{number}\n" for number in range(4)]


def test_a_quiet_call_outlasts_the_lease_and_the_stream_that_it_began_on(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_CLUSTER_LEASE", "1.5")
    text = "a line of text\n" * 100_000
    with Node(shared.node.address) as node, ForgeEnvironment(tmp_path).runtime(tool_worker(node)) as runtime:
        assert not runtime.call_tool("Write", {"file_path": "large.txt", "content": text}).is_error
        assert "woke" in runtime.call_tool("shell_command", {"command": "sleep 5; echo woke"}).content
        assert runtime.call_tool("Read", {"file_path": "large.txt"}).content == text


def test_a_command_ends_with_its_caller_or_its_node_and_is_not_repeated(tmp_path):
    command = {"command": "echo once >> count; sleep 61.25", "timeout_ms": 100_000}
    offer = ("--workspace", tmp_path, "--name", "second", "--slots", 0)
    with worker(tmp_path, *offer) as hosting, ThreadPoolExecutor(1) as thread:
        for ending in ("caller", "node"):
            with Node(hosting.address) as node, ForgeEnvironment(tmp_path).runtime(tool_worker(node)) as runtime:
                call = thread.submit(runtime.call_tool, "shell_command", command)
                eventually(lambda: running("61.25"))
                node.close() if ending == "caller" else hosting.kill()
                assert call.result().code == "worker_lost"
                eventually(lambda: not running("61.25"))
    assert (tmp_path / "count").read_text() == "once\nonce\n"


def test_a_call_too_long_to_send_is_refused_and_the_callers_commands_live_on(node, tmp_path, monkeypatch):
    monkeypatch.setattr(peer, "MAX_FRAME", 2**20)
    with ForgeEnvironment(tmp_path).runtime(tool_worker(node)) as runtime:
        started = runtime.call_tool("exec_command", {"cmd": "read line", "tty": True, "yield_time_ms": 250})
        result = runtime.call_tool("Write", {"file_path": "long", "content": "é" * 2**18})
        assert (result.code, "at most 1 MiB" in result.content) == ("validation", True)
        session = {"session_id": started.structured["session_id"]}
        assert not runtime.call_tool("write_stdin", session | {"chars": "on\n"}).is_error


@pytest.mark.parametrize("failure", [ValueError, lambda words: ForgeError(Code.CONFLICT, words)])
@in_loop
async def test_an_error_too_long_to_send_still_answers_its_call(monkeypatch, failure):
    async def fail(length):
        raise failure("x" * length)

    monkeypatch.setattr(peer, "MAX_FRAME", 2**20)
    ours, theirs = socket.socketpair()
    answering = asyncio.create_task(peer.answer(theirs, {"fail": fail}))
    caller = peer.Peer(await peer.Channel.over(ours), "the actor")
    with refused("validation", "at most 1 MiB"):
        await caller.call("fail", length=2**20)
    with pytest.raises(ForgeError, match="xxx"):
        await caller.call("fail", length=3)
    await caller.close()
    await answering
