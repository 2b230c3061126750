"""Dispatch, notifications, cancellation and workers."""

import asyncio
import os
import signal
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from forge import (
    Arguments,
    Caller,
    Cancellation,
    Capability,
    ForgeEnvironment,
    LocalToolSession,
    NullToolSession,
    ToolExecutor,
    ToolResult,
    ToolSettings,
)
from forge.tools import shell
from forge.workers import tool_client
from forge.workers.tool_client import ToolWorker
from forge.workers.tool_link import check_greeting
from tests.refusals import refused
from tests.tools.processes import eventually, family, marked, new_mark

TRIES = int(os.environ.get("FORGE_TEST_TRIES", 24))
each_place = pytest.mark.parametrize("worker", [None, "isolated"])


def on_output(act):
    return lambda notice: notice.kind == "exec_output_delta" and act()


def test_no_timeout_or_cancel_leaves_a_process(root, backend):
    mark = new_mark()
    with ForgeEnvironment(root, sandbox_policy=backend).runtime() as runtime:
        for attempt in range(TRIES):
            milliseconds = 40 * attempt // TRIES
            stop = Cancellation()
            if attempt % 4 == 0:
                result = runtime.call_tool("shell_command", {"command": family(mark), "timeout_ms": 1 + milliseconds})
                assert result.structured["timed_out"]
            elif attempt % 4 == 1:
                result = runtime.call_tool("shell_command", {"command": family(mark)}, timeout=milliseconds / 1000)
                assert result.code == "deadline_exceeded"
            else:
                arguments = {"cmd": family(mark), "tty": attempt % 4 == 2}
                result = runtime.call_tool("exec_command", arguments, cancellation=stop, sink=on_output(stop.cancel))
                assert result.code == "cancelled"
            assert marked(mark) == []


@each_place
def test_an_error_names_the_call_that_it_ended(root, worker):
    with ForgeEnvironment(root).runtime(worker) as runtime:
        error = runtime.call_tool("Read", {"file_path": "absent"}, caller=Caller("agent", "s", None, "c")).structured
    assert (error["error"]["session_id"], error["error"]["tool_call_id"]) == ("s", "c")
    assert "turn_id" not in error["error"]


def test_a_gigabyte_of_output_takes_bounded_memory(runtime):
    streamed = []
    tracemalloc.start()
    try:
        command = "echo first; head -c 1G /dev/zero; echo last"
        result = runtime.call_tool("Bash", {"command": command, "timeout_ms": 120_000}, sink=streamed.append)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    text = result.structured["output"]
    assert text.startswith("first\n") and text.endswith("last\n") and len(text) < 41_000
    assert peak < 32 * 2**20 and len(streamed) < 10_003


@each_place
def test_output_reaches_the_host_while_the_command_runs(root, worker):
    heard = []

    def sink(notice):
        heard.append(notice)
        if notice.payload.get("chunk") == "caf":
            (root / "go").touch()

    command = "printf 'caf\\303'; until [ -e go ]; do sleep 0.01; done; printf '\\251'"
    with ForgeEnvironment(root).runtime(worker) as runtime:
        assert runtime.call_tool("shell_command", {"command": command}, sink=sink).structured["output"] == "café"
        assert [(one.kind, one.payload.get("chunk")) for one in heard] == [
            ("tool_begin", None),
            ("exec_output_delta", "caf"),
            ("exec_output_delta", "é"),
            ("tool_end", None),
        ]
        later = {"cmd": "until [ -e again ]; do sleep 0.01; done; printf later", "yield_time_ms": 250}
        runtime.call_tool("exec_command", later, sink=sink)
        (root / "again").touch()
        eventually(lambda: heard[-1].payload.get("chunk") == "later")


@each_place
def test_a_cancelled_task_and_a_closed_runtime_leave_nothing(root, worker):
    mark = new_mark()

    async def main():
        async with ForgeEnvironment(root).runtime(worker) as runtime:
            started = asyncio.Event()
            task = asyncio.create_task(
                runtime.acall_tool("Bash", {"command": family(mark)}, sink=on_output(started.set))
            )
            await started.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert marked(mark) == []
            await runtime.acall_tool("exec_command", {"cmd": family(mark), "yield_time_ms": 250})
            assert marked(mark)

    asyncio.run(main())
    assert marked(mark) == []


@each_place
def test_a_wait_for_a_person_can_be_cancelled(root, worker):
    async def main():
        asked, withdrawn = asyncio.Event(), asyncio.Event()

        async def never(request):
            asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                withdrawn.set()

        async with ForgeEnvironment(root, session=LocalToolSession(approve=never)).runtime(worker) as runtime:
            task = asyncio.create_task(runtime.acall_tool("Bash", {"command": "touch ran; rm -rf x"}))
            await asked.wait()
            task.cancel()
            await asyncio.wait_for(asyncio.gather(task, withdrawn.wait(), return_exceptions=True), 20)

    asyncio.run(main())
    assert not (root / "ran").exists()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_is_reported_and_replaced(root, blow, monkeypatch):
    monkeypatch.setattr(tool_client, "GRACE_SECONDS", 0.2)
    mark, worker, stop = new_mark(), ToolWorker(), Cancellation()

    def strike():
        worker.link.process.send_signal(blow)
        stop.cancel()

    with ForgeEnvironment(root).runtime(worker) as runtime:
        result = runtime.call_tool("Bash", {"command": family(mark)}, sink=on_output(strike), cancellation=stop)
        assert result.code == "worker_lost"
        eventually(lambda: not marked(mark))
        assert runtime.call_tool("Bash", {"command": "echo $((6*7))"}).structured["output"] == "42\n"


def test_agents_that_share_a_worker_hear_only_themselves(root):
    def work(name):
        heard = []
        with ForgeEnvironment(root).runtime("shared") as runtime:
            started = runtime.call_tool("exec_command", {"cmd": "cat", "tty": True, "yield_time_ms": 250})
            everyone.wait(30)
            command = f"for i in $(seq 20); do echo {name}; sleep 0.005; done"
            runtime.call_tool("Bash", {"command": command}, sink=heard.append)
            worker = ToolWorker.shared(runtime.ground)
            process = worker.link.process
            everyone.wait(30)
        return "".join(one.payload.get("chunk", "") for one in heard), started.structured["session_id"], process

    names = ["ant", "bee", "cat"]
    everyone = threading.Barrier(len(names))
    with ThreadPoolExecutor(len(names)) as pool:
        texts, numbers, processes = zip(*pool.map(work, names), strict=True)
    assert (list(texts), numbers) == ([f"{name}\n" * 20 for name in names], (1, 1, 1))
    assert len(set(processes)) == 1 and processes[0].poll() is not None


def test_a_large_result_comes_from_a_worker_whole(root):
    with ForgeEnvironment(root).runtime("isolated") as runtime:
        result = runtime.call_tool("Bash", {"command": "seq 100000", "max_output_tokens": 10**6})
    assert result.structured["output"] == "".join(f"{n}\n" for n in range(1, 100_001))


def test_a_worker_of_another_major_version_is_refused():
    with refused("unsupported_version", "version 2"):
        check_greeting({"version": {"major": 2, "minor": 0}, "capabilities": ["tools"]}, "tools")


def test_the_least_recently_used_exec_session_makes_room(runtime, monkeypatch):
    monkeypatch.setattr(shell, "MOST_LIVE", 9)
    marks = [new_mark() for _ in range(10)]
    runtime.call_tool("exec_command", {"cmd": f"sleep {marks[0]}", "yield_time_ms": 0})
    with ThreadPoolExecutor(9) as pool:
        list(
            pool.map(
                lambda mark: runtime.call_tool("exec_command", {"cmd": f"sleep {mark}", "yield_time_ms": 0}), marks[1:]
            )
        )
    assert not marked(marks[0])
    eventually(lambda: all(map(marked, marks[1:])))


def test_the_network_is_off_until_the_workspace_turns_it_on(root, backend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = {"command": f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"}
        for network in (False, True):
            environment = ForgeEnvironment(root, sandbox_policy=backend, settings=ToolSettings(network=network))
            assert environment.runtime().call_tool("Bash", arguments).is_error != network


def test_protected_names_cannot_be_made_where_they_are_missing(tmp_path, backend):
    runtime = ForgeEnvironment(tmp_path, sandbox_policy=backend).runtime()
    for command in ("mkdir -p .pulsing && touch .pulsing/forge.toml", "git init", "rmdir .git && ln -s / .git"):
        assert runtime.call_tool("Bash", {"command": command}).is_error
    assert os.listdir(tmp_path) == []


def test_the_home_folder_is_out_of_reach_beside_a_toolchain(tmp_path, root, backend, monkeypatch):
    for path in (".cargo/bin/tool", ".cargo/credentials.toml", ".ssh/id", ".local/bin/other", ".local/share/keys"):
        (tmp_path / "home" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / path).write_text(f"{path}\n")
    (root / "bin").symlink_to(tmp_path / "home/.ssh")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CARGO_HOME", raising=False)
    monkeypatch.setenv("PATH", f"{root}/bin:{tmp_path}/home/.local/bin:{os.environ['PATH']}")
    command = "cd ../home; cat .cargo/bin/tool .cargo/credentials.toml .ssh/id .local/bin/other .local/share/keys 2>&-"
    result = ForgeEnvironment(root, sandbox_policy=backend).runtime().call_tool("Bash", {"command": command})
    assert result.structured["output"] == ".cargo/bin/tool\n.local/bin/other\n"
    with refused("validation", "home folder"):
        ForgeEnvironment(tmp_path).runtime()


def test_a_protected_path_may_not_be_a_link_that_tools_could_move(root):
    (root / "suites").rename(root / "elsewhere")
    (root / "suites").symlink_to("elsewhere")
    with refused("validation", "suites is a symbolic link"):
        ForgeEnvironment(root).runtime()


def test_only_the_hosts_code_turns_the_sandbox_off(root, monkeypatch):
    arguments = {"command": "cat ../outside/secret"}
    assert not ForgeEnvironment(root, dangerously_disable_sandbox=True).runtime().call_tool("Bash", arguments).is_error
    with refused("validation", "Did you mean 'bwrap'"):
        ForgeEnvironment(root, sandbox_policy="bwarp").runtime()
    assert (
        ForgeEnvironment(root, sandbox_policy="seatbelt").runtime().call_tool("Bash", arguments).code
        == "sandbox_violation"
    )
    monkeypatch.setenv("FORGE_SANDBOX", "off")
    with refused("validation", "no sandbox 'off'"):
        ForgeEnvironment(root).runtime()


def test_without_the_capability_to_write_the_shell_cannot_either(root):
    runtime = ForgeEnvironment(root, settings=ToolSettings(capabilities=["fs.read", "exec"])).runtime()
    assert runtime.call_tool("Bash", {"command": "touch new"}).is_error
    assert not runtime.call_tool("Bash", {"command": "ls suites"}).is_error
    assert runtime.call_tool("update_plan", {"plan": []}).code == "permission_denied"
    assert "update_plan" not in [schema.name for schema in runtime.schemas()]


class Greeting(Arguments):
    name: str


class Greet(ToolExecutor):
    name = "greet"
    description = "Greets."
    capability = Capability.READ
    confinement = "none"
    arguments = Greeting

    def run(self, arguments, context):
        return ToolResult(f"Hello {arguments.name[0]}")


def test_a_hosts_own_tool_is_dispatched_like_the_rest(runtime, monkeypatch, capsys):
    monkeypatch.setenv("FORGE_DEBUG", "1")
    runtime.register(Greet())
    assert runtime.call_tool("greet", '{"name": "Ada"}') == ToolResult("Hello A")
    assert runtime.call_tool("greet", {"name": ""}).code == "internal"
    assert "Traceback" in capsys.readouterr().err
    for arguments in ("{", "[]", {}, {"name": "Ada", "loud": True}):
        assert runtime.call_tool("greet", arguments).code == "validation"
    assert "Did you mean 'greet'?" in runtime.call_tool("gret").content
    with refused("conflict", "already"):
        runtime.register(Greet())


def test_a_host_hears_of_plans_and_the_null_host_refuses_them(runtime, host, root):
    plan, heard = [{"step": "read", "status": "pending"}], []
    host.tokens = 12
    for name, arguments in (("update_plan", {"plan": plan}), ("new_context", {})):
        runtime.call_tool(name, arguments, sink=heard.append)
        assert ForgeEnvironment(root, session=NullToolSession()).runtime().call_tool(name, arguments).is_error
    assert (host.plan, host.new_context_requested) == (plan, True)
    assert [one.kind for one in heard[1::3]] == ["plan_updated", "new_context"]
    assert runtime.call_tool("get_context_remaining").structured["tokens_remaining"] == 12
    assert runtime.call_tool("request_user_input", {"questions": [{"id": "a", "question": "?"}]}).is_error
