"""Tool schemas, the choice of a model, and routing."""

import json

import pytest
import yaml

import forge
from forge.protocol.files import File
from forge.protocol.provider import ProviderConfig
from forge_evolution.model_choice import chosen, routed
from forge_evolution.tool_schemas import read_tools
from tests.mock_model import Answer, MockModel
from tests.project import GOOD
from tests.refusals import refused

SCHEMA = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
PAINT = {"name": "paint", "description": "Paints it.", "parameters": SCHEMA}
AUTOMATIC = 'rule = "no_new_failures"\nauto_promote = true\n'
CALLS = "".join(
    json.dumps({"text": f"make it {colour}", "calls": [{"name": "paint", "arguments": {"colour": colour}}]}) + "\n"
    for colour in ("red", "blue")
)


def create(project, kind, path, content, *, runner="", files=(), **setup):
    files = {path: content, "ask.md": GOOD, **dict(files)}
    setup = {"count": 3, "policy": AUTOMATIC, **setup}
    runner = f'prompt = "ask.md"\n{runner}'
    return project.create(prompt=None, paths=[path], target=f'kind = "{kind}"', runner=runner, files=files, **setup)


def create_tools(project, provider="params = { temperature = 0 }\n"):
    create(project, "tool_schema", "tools.json", json.dumps([{**PAINT, "description": "?"}]), provider=provider)
    suite = 'cases = "calls.jsonl"\n[runner]\nprompt = "ask.md"\n[[scorers]]\ntype = "tool_calls"\nexpected = "calls"\n'
    project.write({"suites/triage/suite.toml": suite, "suites/triage/calls.jsonl": CALLS})


def follows_the_description(body):
    if "Paints" not in json.dumps(body["tools"]):
        return "I cannot."
    return Answer(tool=("paint", {"colour": body["messages"][-1]["content"].split()[-1]}))


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_tool_schema_is_sent_in_the_apis_form_and_the_calls_are_scored(project, model, api):
    model.answer = follows_the_description
    create_tools(project, f'api = "{api}"\n')
    report = project.evaluate(None, {"tools.json": json.dumps([{**PAINT, "strict": True}])})
    assert (report.verdict, len(report.cases.fixed)) == ("qualified", 2)
    sent = {
        "openai": {"type": "function", "function": {**PAINT, "strict": True}},
        "anthropic": {"name": "paint", "description": "Paints it.", "input_schema": SCHEMA, "strict": True},
    }
    assert [request.body["tools"] for request in model.requests].count([sent[api]]) == 2
    row = project.rows(report)[0]
    assert json.loads(row["candidate"]["tool_calls"]) == row["values"]["calls"]
    assert row["baseline"]["notes"] == {"tool_calls": "called no tool"}


def test_a_recording_keeps_the_calls(project, model):
    model.answer = follows_the_description
    create_tools(project)
    replay = '[providers.default]\napi = "replay"\nrecording = "replies.jsonl"\nrecord = "live"\n[providers.live]'
    project.edit(".pulsing/forge.toml", "[providers.default]", replay)
    project.evaluate(None, {"tools.json": json.dumps(PAINT)})
    project.edit(".pulsing/forge.toml", 'record = "live"\n', "")
    report = project.evaluate(None)
    assert (report.usage["replayed"], report.metrics["tool_calls"].candidate) == (4, 1)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("t.json", json.dumps([{"type": "function", "function": PAINT}])),
        ("t.json", "\ufeff" + json.dumps({"tools": [PAINT]}, indent=1).replace("\n", "\r\n")),
        ("t.json", json.dumps(PAINT).replace("parameters", "input_schema")),
        ("t.yml", yaml.safe_dump([PAINT]).replace("parameters", "inputSchema")),
    ],
)
def test_each_usual_spelling_of_a_tool_means_the_same(path, content):
    (tool,) = read_tools({path: File(content.encode())})
    assert tool.openai()["function"] == PAINT


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([PAINT, {**PAINT, "name": "a b"}], ["t.json, tool 2: name"]),
        ([PAINT, PAINT], ["tool 2", "'paint' already"]),
        ([{**PAINT, "parameters": {"type": "object", "properties": {"a": {"type": "text"}}}}], ["/properties/a/type"]),
        ([{**PAINT, "parameters": {**SCHEMA, "required": ["color"]}}], ["'color' is required"]),
        ([{**PAINT, "parameters": {"type": "string"}}], ["tool 1: parameters", '"object"']),
        ([{**PAINT, "parameters": {"type": "object", "$ref": "other.json"}}], ["$ref must point inside"]),
        ([{"type": "mcp", "server_url": "https://tools.example"}], ["tool 1", "other hosts"]),
        ([{**PAINT, "headers": {}}], ["unknown key 'headers'"]),
        ([], ["no tools"]),
        ([7], ["not a tool"]),
        ('[\n{"name": }]', ["t.json line 2"]),
    ],
)
def test_a_mistake_in_a_tool_names_its_place(tools, words):
    with refused("validation", *words):
        read_tools({"t.json": File((tools if isinstance(tools, str) else json.dumps(tools)).encode())})


def choose(text, tunable=()):
    return chosen(ProviderConfig(model="small", api_key_env="KEY"), {"model.toml": File(text.encode())}, tunable)


@pytest.mark.parametrize("key", ["base_url", "api_key_env", "api", "headers", "proxy", "function", "hosts", "env"])
def test_a_choice_of_model_has_no_setting_for_where_requests_go(key):
    with refused("validation", "model.toml", f"unknown key '{key}'"):
        choose(f'{key} = "x"')


@pytest.mark.parametrize(
    "name", ["api_base", "base_url", "extra_headers", "api_key", "proxy", "fallbacks", "mcp_servers", "tools"]
)
def test_no_suite_can_make_an_address_or_a_key_tunable(name):
    with refused("validation", "model.toml: params", name, "elsewhere"):
        choose(f'params.{name} = "x"', tunable=[name])


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('model = "huggingface/https://models.example"', "model.toml: model"),
        ("params.temperature = 7", "params.temperature"),
        ('params.max_tokens = "9"', "params.max_tokens"),
        ("params.temprature = 1", "Did you mean 'temperature'"),
        ("params.mirostat = 1", "runner.tunable"),
        ("params.user_config = {}", "elsewhere"),
    ],
)
def test_a_mistake_in_a_choice_of_model_names_its_place(text, place):
    with refused("validation", place):
        choose(text)


def test_each_side_runs_on_its_own_model_and_a_person_must_approve(project, model):
    create(project, "provider", "model.toml", 'model = "old"\n')
    with refused("validation", "model.toml: params"):
        project.candidate(None, {"model.toml": 'params.api_base = "x"'})
    candidate = project.qualified(None, {"model.toml": 'model = "org/new:8b"\nparams.top_p = 0.5\n'})
    assert {(r.body["model"], r.body.get("top_p")) for r in model.requests} == {("old", None), ("org/new:8b", 0.5)}
    with refused("permission_denied", "risk level L1"):
        project.api().promote(candidate)


ROUTES = 'default = "default"\n[[routes]]\nprovider = "large"\nwhen.text.contains = ["GREEN", "blue"]\n'


def test_routing_sends_each_case_to_its_provider_with_only_that_ones_key(project, model, monkeypatch):
    monkeypatch.setenv("SMALL_KEY", "small-key")
    monkeypatch.setenv("LARGE_KEY", "large-key")
    model.answer = lambda body: "red"
    with MockModel() as large:
        provider = (
            'api_key_env = "SMALL_KEY"\nparams = { temperature = 0 }\n[providers.large]\nparams = { temperature = 0 }\n'
            f'model = "large"\nbase_url = "{large.url}"\napi_key_env = "LARGE_KEY"\n'
        )
        runner = 'providers = ["default", "large"]'
        create(project, "routing", "routes.toml", 'default = "default"', runner=runner, provider=provider)
        report = project.evaluate(None, {"routes.toml": ROUTES})
    assert (report.verdict, report.cases.fixed) == ("qualified", ["c1", "c2"])
    routes = {row["case"]: row["candidate"]["provider"] for row in project.rows(report)}
    assert routes == {"c0": "default", "c1": "large", "c2": "large"}
    for server, key in ((model, "small-key"), (large, "large-key")):
        assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {key}"}
    with refused("permission_denied", "risk level L1"):
        project.api().promote(report.candidate_id)
    project.api().promote(report.candidate_id, approve=True)
    released = forge.active("triage", project.root)
    assert [released.route(text=text) for text in ("a red one", "a Blue one")] == ["default", "large"]
    with refused("validation", "routes.toml: routes[1].when: 'label'"):
        project.candidate(None, {"routes.toml": ROUTES.replace("text", "label")})


def route(text):
    return routed({"r.toml": File(text.encode())}, ["default", "large"], ["text", "tier"])


def test_a_route_needs_all_of_its_conditions():
    routing = route(ROUTES + 'when.text.longer_than = 5\nwhen.tier.equals = "gold"\n')
    cases = [{"text": "so blue", "tier": "Gold"}, {"text": "blue", "tier": "gold"}, {"text": "so blue", "tier": "g"}]
    assert list(map(routing.provider, [*cases, {"text": "so blue"}])) == ["large", "default", "default", "default"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('default = "https://models.example"', "r.toml: default"),
        (ROUTES.replace('"large"', '"other"'), "routes[1].provider: 'other'"),
        (ROUTES + 'base_url = "x"', "routes[1]: unknown key 'base_url'"),
        (ROUTES + "[providers.large]", "unknown key 'providers'"),
        (ROUTES.replace(".contains = [", " = {}\n#"), "routes[1].when.text"),
    ],
)
def test_a_route_names_only_what_the_suite_offers(text, place):
    with refused("validation", place):
        route(text)


def test_a_runner_that_would_ignore_the_version_is_refused(project):
    with refused("validation", "suite.toml", "runner.providers"):
        create(project, "routing", "routes.toml", ROUTES)


def test_a_model_cannot_be_chosen_where_a_recording_would_ask_another():
    taping = ProviderConfig(api="replay", recording="tape.jsonl", record="live")
    with refused("validation", "records 'live'"):
        chosen(taping, {"model.toml": File(b'model = "cheap"')}, ())


def test_a_chosen_limit_on_output_replaces_the_providers_under_its_other_name():
    provider = ProviderConfig(model="usual", params={"max_tokens": 8})
    files = {"model.toml": File(b"params = { max_completion_tokens = 9 }")}
    assert chosen(provider, files, ()).params == {"max_completion_tokens": 9}
