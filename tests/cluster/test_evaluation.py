"""An evaluation on a cluster gives what a local one gives."""

import asyncio
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

from forge.cluster.providers import ProviderActor
from forge.protocol.provider import ProviderConfig
from forge.workspace.layout import Workspace
from forge.workspace.sources import working_files
from forge_evolution.cluster import outputs
from forge_evolution.cluster.brief import Shelf, write_brief, write_case
from forge_evolution.judge import Judge
from forge_evolution.running.job import Job, Options
from forge_evolution.running.runner import Output
from tests.cluster.nodes import Running, eventually, is_at_work, network, running, worker
from tests.mock_model import Answer, last_word
from tests.project import BIN, GOOD, SCORER, Project
from tests.refusals import refused
from tests.sessions.agents import in_loop
from tests.targets import test_agent, test_code

ASKING = """import json, os, time, urllib.request
def answer(case):
    while int(case["id"][1:]) % 4 == 0 and not os.path.exists({gate!r}):
        time.sleep(0.05)
    if case["id"] == "c5":
        raise ValueError("no")
    body = json.dumps({{"messages": [{{"role": "user", "content": case["text"] + {suffix!r}}}]}}).encode()
    headers = {{"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def results(rows):
    """Without what is bound to differ."""
    kept = {}
    for row in rows:
        assert (row["case"], row["repeat"]) not in kept
        sides = (row["baseline"], row["candidate"])
        kept[row["case"], row["repeat"]] = [{**side, "seconds": None, "node": None} for side in sides]
    return kept


def compared(project, address, prompt=GOOD, files=()):
    """The cluster's report, once a local evaluation has agreed with it."""
    candidate = project.candidate(prompt, files)
    there, here = (project.api().evaluate(candidate, Options(cluster=cluster)) for cluster in (address, None))
    assert results(project.rows(there)) == results(project.rows(here))
    assert (there.verdict, there.cases, there.metrics) == (here.verdict, here.cases, here.metrics)
    assert {row[side]["node"] for row in project.rows(there) for side in ("baseline", "candidate")} == {address}
    packages = json.loads(project.api().ledger().artifacts.get(there.environment.packages.hash))["packages"]
    assert packages[f"node {address}"] == packages["controller"]
    return there, here


def test_three_nodes_give_the_local_results_though_one_is_killed_and_one_is_cut_off(tmp_path):
    (gate := tmp_path / "gate").mkdir()
    env = {"FORGE_CLUSTER_LEASE": "3", "TEST_KEY": "sk-of-the-controller"}
    with network(4) as net, ExitStack() as stack:

        def node(host, *more, **settings):
            offer = ("--slots", 1, "--allow", gate, *more)
            place = {"listen": "0.0.0.0:7400" if host == 1 else f"10.99.0.{host}:7400", "inside": net.inside(host)}
            return stack.enter_context(worker(tmp_path / f"node{host}", *offer, **place, **settings))

        def start(*argv, **settings):
            process = stack.enter_context(subprocess.Popen([*net.inside(4), *argv], text=True, **settings))
            stack.callback(process.kill)
            return process

        def evaluate(*more):
            argv = [BIN / "forge", "eval", "run", candidate, "--full", "--no-cache", "--json", *more]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            return start("env", *map("=".join, env.items()), *argv, cwd=project.root, **pipes)

        first = node(1)
        # On the controller's loopback, where no node can reach it.
        model = start(sys.executable, "-m", "tests.mock_model", cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
        project = Project(tmp_path / "project", model.stdout.readline().strip()).create(
            prompt=None,
            paths=["app.py"],
            files={"app.py": ASKING.format(gate=str(gate / "open"), suffix=" red")},
            runner=f'type = "python"\nfunction = "app.py:answer"\nprovider = "default"\nread_only = ["{gate}"]\n',
            provider='api_key_env = "TEST_KEY"\n',
            count=24,
        )
        candidate = project.candidate(None, {"app.py": ASKING.format(gate=str(gate / "open"), suffix="")})
        assert first.address
        killed, on_cluster = node(2, "--join", "10.99.0.1:7400"), evaluate("--cluster", "10.99.0.1:7400")
        wrong = {"FORGE_CLUSTER_PASSPHRASE": "not the one that the others have"}
        arguments = ("worker", "--listen", "10.99.0.4:7400", "--join", "10.99.0.1:7400")
        stranger = Running(tmp_path / "stranger", *arguments, env=wrong, inside=net.inside(4)).process
        eventually(lambda: is_at_work(first) and is_at_work(killed))
        late = node(3, "--join", "10.99.0.2:7400")
        eventually(lambda: is_at_work(late))
        assert ("let this one in" in stranger.communicate()[1], stranger.returncode) == (True, 3)

        killed.kill()
        net.cut_off(3)
        (gate / "open").touch()
        printed, warnings = on_cluster.communicate(timeout=120)
        assert on_cluster.returncode == 0, warnings
        eventually(lambda: not is_at_work(late))
        there = project.api().report(candidate)
        assert evaluate().communicate()[1] == ""

    here, nodes = project.api().report(candidate), json.loads(printed)["environment"]["nodes"]
    assert all(f"Lost touch with the node at 10.99.0.{host}:7400" in warnings for host in (2, 3))
    assert [node["address"] for node in nodes] == [f"10.99.0.{host}:7400" for host in (1, 2, 3)]
    assert sum(node["trials"] for node in nodes) == 24
    assert results(project.rows(there)) == results(project.rows(here))
    assert (there.verdict, there.cases, there.metrics) == ("qualified", here.cases, here.metrics)
    assert all(row["baseline"]["node"] == row["candidate"]["node"] for row in project.rows(there))
    assert not [path for host in (1, 2, 3) for path in (tmp_path / f"node{host}").iterdir()]


def test_early_stopping_the_budget_and_the_cache_work_as_they_do_locally(shared, project, model):
    project.create(count=300)
    with refused("provider_error", "budget of 10 model calls"):
        project.evaluate(max_calls=10, cluster=shared.node.address)
    assert len(model.requests) == 10
    there, here = compared(project, shared.node.address)
    assert (there.stopped_early, here.model_calls) == (True, 0)
    assert len(model.requests) == 10 + there.model_calls == len({json.dumps(one.body) for one in model.requests})


def test_an_agents_files_come_back_to_be_scored_where_the_answers_are(shared, project, monkeypatch):
    monkeypatch.setenv("TEST_WORD", "done")
    cases = [*test_agent.CASES, {"id": "link", "task": "link", "want": "A", "files": {"in.txt": "B"}}]
    as_left = 'test "$(stat -c %a locked)" = 444 && cmp own in.txt'
    scorers = test_agent.ANSWER + test_agent.FILE + test_agent.CHECK
    scorers += f"[[scorers]]\nname = 'as_left'\ntype = 'command'\nvalue = '{as_left}'\n"
    test_agent.create(project, test_agent.SHELL + 'env = ["TEST_WORD"]', scorers=scorers, cases=cases)
    link = f"ln -s {project.root}/suites/triage/right.txt out.txt"
    skill = f'if [ "$1" = link ]; then {link}; else cp in.txt out.txt; fi; ln -s /usr/bin/env env; echo $TEST_WORD'
    skill += '; ln -s "$PWD/in.txt" own; touch locked; chmod 444 locked'
    there, _ = compared(project, shared.node.address, None, {test_agent.SKILL: skill})
    assert {name: metric.candidate for name, metric in there.metrics.items()} == {
        "answer": 1,
        "file": 0.5,
        "check": 0.5,
        "as_left": 1,
    }


@pytest.mark.parametrize(("name", "words"), [("0", "over 1 MiB of files"), ("more", "over 256 files")])
def test_an_agents_files_are_measured_by_what_they_hold_and_by_their_number(tmp_path, monkeypatch, name, words):
    monkeypatch.setattr(outputs, "MAX_WORKSPACE", 2**20)
    monkeypatch.setattr(outputs, "MAX_ENTRIES", 256)
    left, arrived = Project(tmp_path / "left"), tmp_path / "arrived"
    left.write({str(number): bytes(4096) for number in range(256)})
    outputs.unpack(outputs.write_output(Output(workspace=left.root), with_files=True)["files"], arrived)
    assert sum(file.stat().st_size for file in arrived.iterdir()) == 2**20
    left.write({name: bytes(4097 if name == "0" else 0)})
    with refused("validation", words):
        outputs.write_output(Output(workspace=left.root), with_files=True)


def test_trusted_tests_run_on_a_node(shared, project):
    test_code.create(project)
    there, _ = compared(project, shared.node.address, None, {"app.py": test_code.APP + 'def two(): return "no"'})
    assert there.cases.broken == ["two"]


def test_a_node_is_told_no_answer_scorer_or_key(project, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-secret")
    files = {"suites/triage/cases.csv": "text,label\nseen,the-answer\n", "suites/triage/grade.py": "the_scorer = max"}
    grader = '[[scorers]]\ntype = "python"\nfunction = "grade.py:the_scorer"\n'
    policy = 'metric = "accuracy"\n'
    project.create(files=files, scorers=SCORER + grader, provider='api_key_env = "TEST_KEY"\n', policy=policy)
    workspace, shelf = Workspace(project.root), Shelf()
    judge = Judge("triage", workspace.config(), source := working_files(workspace))
    job = Job(workspace, "auto", judge, source(["prompts"]), source(["prompts"]), Options(), *[None] * 4)
    told = repr([write_brief(job, shelf), write_case(judge, judge.table.cases[0], shelf), vars(shelf)])
    assert ("seen" in told, "Colour" in told) == (True, True)
    assert not [secret for secret in ("the-answer", "the_scorer", "sk-secret") if secret in told]


def test_a_node_calls_a_provider_whose_key_only_it_holds(shared, tmp_path):
    project = Project(tmp_path, shared.model.url).create(count=3, provider='api_key_env = "NODE_KEY"\nretries = 0\n')
    shared.model.answer = lambda body: Answer("sk-of-the-node is wrong", status=401)
    with refused("provider_error", "[key] is wrong"):
        project.evaluate(cluster=shared.node.address)
    shared.model.answer = last_word
    report = project.evaluate(cluster=shared.node.address)
    assert (report.metrics["accuracy"].candidate, report.environment.providers_on_nodes) == (1, ["default"])
    assert {request.headers["authorization"] for request in shared.model.requests} == {"Bearer sk-of-the-node"}


@in_loop
async def test_a_node_hangs_up_on_its_provider_when_the_caller_cancels():
    calls = asyncio.Queue()
    async with await asyncio.start_server(lambda *ends: calls.put_nowait(ends), "127.0.0.1") as silent:
        url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}/v1"
        provider = ProviderActor("default", ProviderConfig(base_url=url, model="mock"))
        asking = asyncio.create_task(provider.post("/chat/completions", '{"model": "mock"}', None))
        reader, writer = await calls.get()
        with closing(writer):
            await reader.readuntil(b'"mock"}')
            asking.cancel()
            assert await asyncio.wait_for(reader.read(), 30) == b""
        await provider.server.close()


def test_a_case_that_keeps_losing_its_node_is_retried_so_often_and_then_named(shared, project, monkeypatch):
    def sleepers():
        return set(running("63.25"))

    monkeypatch.setattr("forge_evolution.cluster.crew.MOST_RETRIES", 1)
    project.create(runner='type = "command"\ncommand = "sleep 63.25"\ntimeout = 100', count=1)
    with ThreadPoolExecutor(1) as thread, refused("worker_lost", "cases.csv line 2", "lost 2 times"):
        evaluation = thread.submit(project.evaluate, cluster=shared.node.address)
        for _ in range(2):
            begun = eventually(sleepers)
            for process in psutil.Process(shared.node.process.pid).children():
                if "--evaluator" in process.cmdline():
                    process.terminate()
            eventually(lambda begun=begun: not begun & sleepers())
        evaluation.result()


def test_a_suspended_node_keeps_nobody_waiting(shared, project, monkeypatch):
    monkeypatch.setenv("FORGE_CLUSTER_LEASE", "1")
    monkeypatch.setattr("forge_evolution.cluster.crew.MOST_FALSE_STARTS", 1)
    project.create(count=3)
    assert shared.node.address
    shared.node.process.send_signal(signal.SIGSTOP)
    try:
        with refused("worker_lost", shared.node.address, "before it began"):
            project.evaluate(cluster=shared.node.address)
    finally:
        shared.node.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("runner", "prompt", "code", "words"),
    [
        ("", "{{ label }}", "validation", "holds expected answers"),
        # A variable needs no leave, and gives none to a path of its name.
        (
            'type = "command"\ncommand = "true"\nread_only = ["PATH"]\nenv = ["PATH"]',
            GOOD,
            "permission_denied",
            "--allow",
        ),
    ],
)
def test_what_a_node_cannot_run_has_no_verdict(shared, project, model, runner, prompt, code, words):
    project.create(runner=runner, count=3)
    with refused(code, words):
        project.evaluate(prompt, cluster=shared.node.address)
    assert not model.requests


def test_an_interrupted_evaluation_leaves_nothing_on_the_node(shared, project):
    def folders():
        with suppress(psutil.Error):
            return {Path(one.cwd()) for one in running("62.25") if one.name() == "sleep"}
        return set()

    project.create(runner='type = "command"\ncommand = "sleep 62.25"\ntimeout = 100', count=1)
    with project.start("eval", "run", project.candidate(), "--cluster", shared.node.address) as evaluation:
        first = eventually(folders)
        # As a service manager does to each of a node's processes.
        for process in psutil.Process(shared.node.process.pid).children():
            if "--evaluator" in process.cmdline():
                process.terminate()
        eventually(lambda: not any(map(Path.exists, first)), 30)
        second = eventually(lambda: folders() - first)
        evaluation.terminate()
        assert ("Interrupted" in evaluation.communicate()[1], evaluation.returncode) == (True, 3)
    eventually(lambda: not running("62.25") and not any(map(Path.exists, second)), 30)
