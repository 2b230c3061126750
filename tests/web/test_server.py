import asyncio
import json
import signal
import sys
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import jsonschema
import psutil
import pytest

from forge import ForgeError, RemoteForgeClient, Workspace
from forge.protocol.session_commands import MAX_COMMAND_BYTES, MAX_INPUT, Command
from forge.session.detached import DetachedForgeClient
from forge.web import controller
from forge.web.guard import TICKET_SECONDS, Guard
from tests.mock_model import Answer, MockModel, steps
from tests.refusals import refused
from tests.sessions.agents import furnished, in_loop, shell, streamed, turn, until
from tests.tools.processes import eventually
from tests.web.serving import Server

CREATE = {"kind": "CreateSession", "command_id": "one", "session_id": "made"}
SIZED = """import json, sys
for request in map(json.loads, sys.stdin):
    print(json.dumps({"id": request["id"], "result": "x" * request["arguments"]}), flush=True)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with MockModel() as model, Server(furnished(tmp_path_factory.mktemp("web") / "project", model.url).root) as server:
        yield server


@pytest.fixture
def http(served):
    with httpx2.Client(base_url=served.origin, trust_env=False, verify=False) as client:
        yield client


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def bearer(server, **more):
    return {"Authorization": f"Bearer {server.token}", **more}


def test_it_listens_on_loopback_alone(served):
    sockets = psutil.Process(served.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


def test_without_the_token_or_from_elsewhere_nothing_is_read_or_changed(served, http):
    reads = [
        "/",
        "/openapi.json",
        "/api/sessions",
        "/api/revisions",
        "/api/releases/targets",
        "/assets/x/page.js",
        "/x",
    ]
    strangers = [
        (401, {}),
        (401, {"Authorization": f"Bearer {served.token[:-1]}"}),
        (401, {"Authorization": "Bearer é".encode()}),
        (403, bearer(served, Host=f"attacker.example:{served.port}")),
        (403, bearer(served, Host="127.0.0.1.attacker.example")),
        (403, bearer(served, Origin="http://attacker.example")),
        (403, bearer(served, Origin="http://127.0.0.1:1")),
        (403, bearer(served, Origin="null")),
    ]
    for status, headers in strangers:
        answers = [http.get(path, headers=headers) for path in reads]
        answers += [http.post("/api/commands", json=CREATE, headers=headers), http.options("/", headers=headers)]
        assert {answer.status_code for answer in answers} == {status}
        assert not any("access-control-allow-origin" in one.headers or served.token in one.text for one in answers)
    assert http.get("/api/sessions/made", headers=bearer(served)).json()["error"]["code"] == "validation"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "validation"),
        (b"[" * 100_000, "validation"),
        (b"[]", "validation"),
        (json.dumps(CREATE | {"session_id": "../x"}), "validation"),
        (json.dumps(CREATE | {"payload": {"policy": {"max_stpes": 1}}}), "validation"),
        (json.dumps({"version": {"major": 2}}), "unsupported_version"),
    ],
    ids=range(6),
)
def test_a_bad_command_is_refused_with_its_reason(served, http, body, code):
    answer = http.post("/api/commands", content=body, headers=bearer(served))
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, code)


def test_replies_match_the_openapi_document_and_a_stream_resumes_from_its_last_id(served, http):
    document = http.get("/openapi.json", headers=bearer(served)).json()

    def conforms(name, value):
        jsonschema.validate(value, {"$ref": f"#/components/schemas/{name}", "components": document["components"]})
        return value

    def send(kind, **payload):
        command = conforms("Command", {"kind": kind, "command_id": kind, "session_id": "raw", "payload": payload})
        return http.post("/api/commands", json=command, headers=bearer(served))

    conforms("Receipt", send("CreateSession").json())
    send("UpdateSessionPolicy", policy={"max_steps": 3})
    send("CloseSession")
    assert conforms("Snapshot", send("GetSessionSnapshot").json())["state"] == "closed"
    conforms("Refusal", send("StartTurn", input="late").json())
    resumed = http.get("/api/sessions/raw/events?after_seq=0", headers=bearer(served, **{"Last-Event-ID": "1"}))
    assert resumed.text == send("SubscribeEvents", after_seq=1).text
    *events, end = [json.loads(line[6:]) for line in resumed.text.splitlines() if line.startswith("data: ")]
    assert [conforms("Event", event)["seq"] for event in events] == [2, 3] and end == {}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@in_loop
async def test_a_turn_and_its_subscriber_outlast_the_server(tmp_path, model, how):
    place = furnished(tmp_path / "project", model.url)
    model.answer = steps(shell("echo before; until [ -e go ]; do sleep 0.05; done; echo after"), Answer("Done."))
    with Server(place.root) as server:
        async with RemoteForgeClient(server.url) as client:
            session = (await client.create_session()).session_id
            await turn(client, session, "go", "tool.output_delta")
            watching = asyncio.create_task(until(client, session, "turn.completed"))
            await asyncio.sleep(0.1)
            await asyncio.to_thread(server.stop, how)
            place.write({"go": ""})
            await asyncio.to_thread(server.start)
            events = await watching
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert streamed(events, "tool.output_delta") == "before\nafter\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_idle_server_leaves_no_process(tmp_path, model, how):
    with Server(furnished(tmp_path / "project", model.url).root) as server:
        answer = httpx2.get(
            f"{server.origin}/api/releases/targets", headers=bearer(server), trust_env=False, timeout=None
        )
        assert answer.json()["next"] == "forge init"
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.stop(how)
        assert len(children) == 2
        eventually(lambda: not any(map(is_alive, children)))


def test_a_controller_that_is_broken_is_named_and_the_page_still_opens(tmp_path, model):
    (program := tmp_path / "controller").write_text("#!/no/such/python\n")
    program.chmod(0o755)
    with (
        Server(furnished(tmp_path / "project", model.url).root, env={"FORGE_CONTROLLER": str(program)}) as server,
        httpx2.Client(
            base_url=server.origin, headers=bearer(server), trust_env=False, verify=False, timeout=60
        ) as http,
    ):
        assert http.get("/").status_code == 200
        assert "Could not start the controller" in http.get("/api/releases/targets").text
        program.write_text("#!/bin/sh\necho Welcome; read request; exit 7\n")
        assert "with the status 7" in http.get("/api/releases/targets").text


@in_loop
async def test_a_request_or_a_view_too_large_to_pass_on_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(controller, "MAX_REPLY_BYTES", 2**20)
    (program := tmp_path / "controller").write_text(f"#!{sys.executable}\n{SIZED}")
    program.chmod(0o755)
    link, nested = controller.ControllerLink(tmp_path, controller.Program(str(program), {})), []
    for _ in range(200_000):
        nested = [nested]
    with refused("validation", "nested too deeply"):
        await link.ask("view", nested, changes=True)
    asked = (link.ask("view", size, changes=False) for size in (2**20 - 99, 2**20, 2**22, 1))
    below, *past, after = await asyncio.gather(*asked, return_exceptions=True)
    await link.close()
    assert (len(below), after) == (2**20 - 99, "x")
    assert all("over 1 MiB" in error.message for error in past)


def test_the_history_and_a_diff_show_only_so_much(tmp_path, model):
    place = furnished(tmp_path / "project", model.url)
    with Workspace(place.root) as workspace:
        for number in range(201):
            place.write({"count": str(number)})
            workspace.checkpoint()
    place.write({"a": "x" * (2**17 - 200), "b": "x" * 2**17, **{f"c{number}": "x" for number in range(199)}})
    with Server(place.root) as server, httpx2.Client(trust_env=False, verify=False, timeout=60) as http:
        history, diff = (
            http.get(f"{server.origin}/api/{view}", headers=bearer(server)).json() for view in ("revisions", "diff")
        )
    assert (len(history["revisions"]), len(diff["changes"]), diff["more"]) == (200, 200, 1)
    assert [change["path"] for change in diff["changes"] if change["patch"] is None] == ["b"]


@pytest.mark.parametrize(("waited", "status"), [(TICKET_SECONDS - 1, 303), (TICKET_SECONDS, 401)])
@in_loop
async def test_a_ticket_expires(monkeypatch, waited, status):
    monkeypatch.setattr("forge.web.guard.time", SimpleNamespace(monotonic=iter([0, waited]).__next__))
    guard = Guard(None, "token")
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard), trust_env=False) as http:
        assert (await http.get(f"http://127.0.0.1/?ticket={guard.ticket()}")).status_code == status


@in_loop
async def test_a_client_says_what_is_wrong_with_its_url(served):
    for url, words in [
        (served.origin, "needs http://, a host and a token"),
        ("http://127.0.0.1:port/?token=a", "needs http://, a host and a token"),
        ("http://forge.example/?token=a", "in the clear"),
        (f"{served.origin}/?token=old", "lacks this server's token"),
    ]:
        with pytest.raises(ForgeError, match=words):
            async with RemoteForgeClient(url) as client:
                await client.list_sessions()


def test_the_browser_gets_a_ticket_that_works_once_and_a_new_token_ends_the_old(tmp_path, model):
    root, opened = furnished(tmp_path / "project", model.url).root, tmp_path / "opened"
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {opened}.new; mv {opened}.new {opened}\n')
    browser.chmod(0o755)
    with Server(root, "ui", {"BROWSER": str(browser)}) as server, httpx2.Client(trust_env=False, verify=False) as http:
        eventually(opened.exists)
        link, old = opened.read_text().strip(), server.url
        assert server.token not in link and http.get(link).headers["location"] == f"/?token={server.token}"
        assert http.get(link).status_code == 401
        server.stop()
        server.start("--new-token")
        assert http.get(old).status_code == 401 and http.get(server.url).status_code == 200


@in_loop
async def test_the_longest_input_arrives_in_any_script_and_a_longer_command_harms_no_turn(tmp_path, model):
    place, longest = furnished(tmp_path / "project", model.url), "\U0001f600" * MAX_INPUT
    model.answer = steps(shell("echo before; until [ -e go ]; do sleep 0.05; done"), Answer("Done."))
    with Server(place.root) as server:
        async with RemoteForgeClient(server.url) as client, DetachedForgeClient(place.root) as direct:
            first, second = [(await client.create_session()).session_id for _ in range(2)]
            await turn(direct, first, "go", "tool.output_delta")
            payload = {"input": "go", "more": "x" * MAX_COMMAND_BYTES}
            with refused("validation", "32 MiB"):
                await direct.execute(Command(kind="StartTurn", command_id="long", session_id=second, payload=payload))
            place.write({"go": ""})
            await until(direct, first, "turn.completed")
            model.answer = lambda _: "Done."
            assert (await turn(client, second, longest))[-1].kind == "turn.completed"
    assert longest in model.requests[-1].body["messages"][-1]["content"]
