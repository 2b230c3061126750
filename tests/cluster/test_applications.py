"""The App Protocol, and Craft on top of it."""

import json
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from forge import LocalForgeClient
from forge.cluster import Node
from forge.cluster.app_spec import Resources
from forge.cluster.services import Deployment, ServiceActor
from tests.cluster.nodes import Running
from tests.mock_model import Answer, MockModel, steps
from tests.refusals import refused
from tests.sessions.agents import calls, furnished, in_loop, payloads, shell, streamed

CRAFT = Path(__file__).parents[2] / "docs" / "examples" / "craft"
SERVICES = """
from forge.cluster import Application

app = Application("shop")

@app.service("price", args={"rate": 3}, resources={"concurrency": 1})
class Price:
    def __init__(self, context, rate):
        self.rate = rate

    async def receive(self, message):
        return self.rate * 12 / message

@app.service("till", route="/till")
class Till:
    def __init__(self, context):
        self.context = context

    async def receive(self, message):
        return {"due": await self.context.ask("price", message), "open": await self.context.names()}
"""
ALIASED = "{rate: &a " + "x" * 4096 + ", again: [" + "*a, " * 300 + "]}"
SPEC = """\
version: 1
name: shop
services:
  - name: price
    source: shop.py:Price
    args: {rate: 3}
    resources: {concurrency: 1}
  - name: till
    source: shop.py:Till
    route: /till
"""


def post(app, route, message, token=None):
    headers = {"authorization": f"Bearer {token or app.said['token']}"}
    return httpx2.post(app.said["url"] + route, json=message, headers=headers, timeout=120, trust_env=False)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "shop.py").write_text(SERVICES)
    (tmp_path / "shop.yaml").write_text(SPEC)
    return tmp_path


def test_yaml_and_decorators_give_the_same_actors(shop):
    written, decorated = (Deployment(shop / name, shop).actors for name in ("shop.yaml", "shop.py"))
    assert [(actor.name, actor.route) for actor in written] == [("shop/price", None), ("shop/till", "/till")]
    assert [actor._replace(source=f"{shop}/{actor.source}") for actor in written] == decorated


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("version: 1", "version: 2\nnovelty: true", "unsupported_version", "version 2"),
        ("version: 1\n", "", "validation", "'version' is missing"),
        ("route:", "rout:", "validation", "Did you mean 'route'?"),
        ("name: till", "name: price", "validation", "two services have the name 'price'"),
        ("name: till", "name: a/b", "validation", "services[2].name"),
        ("name: shop", "name: tools", "validation", "Forge's own"),
        ("name: shop", "name: shop\nname: store", "validation", "line 3: the key 'name' appears twice"),
        ("{rate: 3}", "{rate: [3", "validation", "line 7"),
        ("{rate: 3}", "{rate: *a}", "validation", "no finished anchor"),
        pytest.param("{rate: 3}", ALIASED, "validation", "aliases", id="aliases past a mebibyte"),
        ("{rate: 3}", "!!python/name:os.getcwd", "validation", "line 6"),
        ("{rate: 3}", "{rat: 3}", "validation", "'price' cannot be made"),
        ("shop.py:Till", "shop.py:Til", "validation", "Did you mean 'Till'?"),
        ("shop.py:Till", "shop.py:Application", "validation", "no `async def receive"),
        ("shop.py:Till", "store.py:Till", "validation", "store.py, which does not exist"),
        ("{rate: 3}", "{rate: !!bool x}", "validation", "line 6"),
        ("shop.py:Till", '"\\0.py:Till"', "validation", "services[2].source"),
        (SPEC, "{version: 1, name: shop, services: []}", "validation", "it has 0 services"),
        (SPEC, "", "validation", "holds no application"),
    ],
)
def test_a_mistake_in_an_application_is_named(shop, old, new, code, words):
    (shop / "shop.yaml").write_text(SPEC.replace(old, new))
    with refused(code, "shop.yaml", words):
        Deployment(shop / "shop.yaml", shop)


def test_an_application_that_exits_as_it_loads_or_has_no_workspace_does_not_pass(shop):
    with refused("validation", "absent is not a folder"):
        Deployment(shop / "shop.yaml", shop / "absent")
    (shop / "script.py").write_text("raise SystemExit(0)")
    with refused("validation", "SystemExit", "script.py, line 1"):
        Deployment(shop / "script.py", shop)


@in_loop
async def test_a_services_mistakes_are_named_as_its_own():
    class Careless:
        async def receive(self, message):
            return {"set": {1}, "nan": float("nan")}.get(message) or sys.exit(4)

        def close(self):
            raise OSError("still open")

    actor = ServiceActor("shop/till", Careless(), Resources())
    for message, words in {"set": "not JSON", "nan": "not JSON", "exit": "SystemExit: 4"}.items():
        with refused("validation", "shop/till", words):
            await actor.receive(message)
    with refused("validation", "Closing shop/till", "still open"):
        await actor.close()


@in_loop
async def test_an_application_that_needs_more_than_the_machine_has_does_not_start(shop):
    (shop / "shop.yaml").write_text(SPEC.replace("concurrency: 1", "cpus: 100000"))
    with refused("conflict", "100000 cpus"):
        await Deployment(shop / "shop.yaml", shop).running(None).__aenter__()


def test_a_route_reaches_its_actor_and_that_one_another(shop):
    with Running(shop, "app", "up", "shop.py") as app:
        assert post(app, "/till", 4).json() == {"due": 9, "open": ["price", "till"]}
        failed = post(app, "/till", 0)
        assert (failed.status_code, "ZeroDivisionError" in failed.text, "shop.py, line 12" in failed.text) == (
            500,
            1,
            1,
        )
        assert post(app, "/till", 4, token="another").status_code == 401
        assert post(app, "/price", 4).status_code == 404
        assert post(app, "/till", "x" * 2**22).status_code == 413


def test_a_message_that_cannot_be_passed_on_is_the_callers_mistake(shop):
    with Running(shop, "app", "up", "shop.py") as app:
        send = partial(httpx2.post, app.said["url"] + "/till", timeout=120, trust_env=False)
        for body in ("NaN", *("[" * depth + "]" * depth for depth in (300, 50_000))):
            answer = send(content=body, headers={"authorization": f"Bearer {app.said['token']}"})
            assert (answer.status_code, "The message is not JSON" in answer.text) == (400, True)


@in_loop
async def test_an_application_has_at_most_a_mebibyte_of_yaml_and_64_actors(shop):
    def deployed(count, size=0):
        services = [{"name": f"s{number}", "source": "shop.py:Till"} for number in range(count)]
        (shop / "shop.yaml").write_text(json.dumps({"version": 1, "name": "shop", "services": services}).ljust(size))
        return Deployment(shop / "shop.yaml", shop)

    with refused("validation", "over 1 MiB"):
        deployed(1, 2**20 + 1)
    with refused("validation", "from 1 to 64"):
        deployed(65)
    with Node() as node:
        async with (full := deployed(64, 2**20)).running(node):
            with refused("conflict", "at most 64 actors"):
                await full.spawn("shop/more", id, {}, Resources())


@in_loop
async def test_one_host_given_to_craft_as_a_text_allows_no_part_of_itself(tmp_path, model):
    craft, place = runpy.run_path(str(CRAFT / "craft.py")), furnished(tmp_path / "work", model.url)
    agent = craft["Agent"](SimpleNamespace(name="lead", workspace=place.root), "", hosts=f"127.0.0.1:{model.port}0")
    assert "Allowed hosts" in (await craft["FetchUrl"](agent).use(model.url)).content
    await agent.close()


@in_loop
async def test_craft_agents_finish_a_task_together_and_each_sees_only_its_own_output(tmp_path, model):
    def script(allowed, forbidden):
        return {
            "lead": steps(
                # Still printing while the others' commands run.
                calls("exec_command", cmd="while :; do echo LEAD; sleep 0.05; done", yield_time_ms=250),
                calls("Summon", name="smith", quest="Write the sum."),
                calls("MessageClusterAgent", name="tester", message="Check the sum."),
                calls("FetchUrl", url=f"{allowed}/page"),
                calls("FetchUrl", url=f"{forbidden}/page"),
                Answer("All done."),
            ),
            "smith": steps(
                shell("echo $((2 + 3)) > sum.txt; sleep 0.2; echo SMITH"),
                calls("QuestReport", summary="It is in sum.txt."),
                Answer("Farewell."),
            ),
            "tester": steps(
                shell("sleep 0.2; echo TESTER $(cat sum.txt)"),
                calls("ListClusterAgents"),
                calls("MessageClusterAgent", name="lead", message="Are you there?"),
                Answer("It is right."),
            ),
        }

    place = furnished(tmp_path / "work", model.url)
    with MockModel() as allowed, MockModel() as forbidden:
        agents = script(allowed.url, forbidden.url)
        model.answer = lambda body: next(agents[name] for name in agents if f"You are {name}." in json.dumps(body))(
            body
        )
        spec = (CRAFT / "craft.yaml").read_text().replace("docs.python.org", f"'127.0.0.1:{allowed.port}'")
        (tmp_path / "craft.yaml").write_text(spec.replace("craft.py", str(CRAFT / "craft.py")))
        with Running(place.root, "app", "up", tmp_path / "craft.yaml") as app:
            assert [actor["name"] for actor in app.said["actors"]] == ["craft/ws/work/lead", "craft/ws/work/tester"]
            assert post(app, "/lead", "Add two and three.").json()["answer"] == "All done."
        assert (len(allowed.requests), len(forbidden.requests)) == (1, 0)

    async with LocalForgeClient(place.root) as client:
        sessions = [one.session.session_id for one in reversed(await client.list_sessions())]
        lead, smith, tester = [[event async for event in client.subscribe(one, follow=False)] for one in sessions]
    heard = [set(streamed(events, "tool.output_delta").splitlines()) for events in (lead, smith, tester)]
    assert heard == [{"LEAD"}, {"SMITH"}, {"TESTER 5"}]
    assert [done["content"] for done in payloads(lead, "tool.completed")[1:3]] == ["It is in sum.txt.", "It is right."]
    assert payloads(tester, "tool.completed")[1]["content"] == "lead\nsmith\ntester"
    assert "lead is busy" in json.dumps(payloads(tester, "tool.failed"))
