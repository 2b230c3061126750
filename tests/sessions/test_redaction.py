import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge import ForgeAgent, LocalForgeClient
from forge.session import streams
from forge.session.redaction import MARK, Redactor, environment_secrets
from tests.mock_model import Answer, steps
from tests.sessions.agents import calls, furnished, in_loop, shell, streamed, turn

KNOWN = 'c0rrect "horse"\nbattery'
# Put together here, so that no scanner takes this file for a leak.
SHAPED = [
    "sk-" + "a1B2" * 12,
    "ghp_" + "x9" * 18,
    "AKIA" + "ABCDEFGH23456722",
    "-----BEGIN RSA PRIVATE" + " KEY-----\n" + "MIIE" * 16 + "\n",
    "postgres://app:" + "Tr0ub4dor&3" + "@",
]
pieces = st.lists(
    st.sampled_from([KNOWN, KNOWN[:9], *SHAPED, "sk-", "s", "://", " ", "\n", "é", "-"]) | st.text(max_size=3)
)


@given(pieces.map("".join), st.lists(st.integers(0, 400)))
def test_a_stream_is_redacted_as_the_whole_is_wherever_it_is_cut(text, cuts):
    redactor, waiting, said = Redactor([KNOWN]), "", ""
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        waiting += text[start:end]
        settled = redactor.settled(waiting)
        said, waiting = said + redactor.text(waiting[:settled]), waiting[settled:]
    assert said + redactor.text(waiting) == redactor.text(text)
    assert KNOWN not in said


@pytest.mark.parametrize("secret", [*SHAPED, KNOWN, json.dumps(KNOWN)[1:-1]])
def test_a_secret_is_found_by_its_shape_or_its_value(secret):
    redacted = Redactor([KNOWN]).text(f"before {secret}; after")
    assert MARK in redacted and secret not in redacted and redacted.endswith("; after")


def test_ordinary_text_and_settings_are_left_alone():
    environment = {"DB_PASSWORD": "postgres", "MAX_TOKENS": "10000000", "SSH_KEY": "/home/ada/key.pem", "A": "x1" * 9}
    assert environment_secrets(environment | {"MY_TOKEN": "t0ken-t0ken"}) == {"t0ken-t0ken"}
    assert environment_secrets(environment, ["A"]) == {"x1" * 9}
    text = "task-admin-list risk-free postgres://app:password@db https://a.example:8080/x@y ${TOKEN}"
    assert Redactor().text(text) == text and Redactor().settled("Hello, world.") == 13


def test_whatever_a_tool_returns_can_be_stored():
    deep = []
    for _ in range(500):
        deep = [deep]
    value = Redactor().value({1: float("nan"), "half": "\ud800", "deep": deep, "odd": {2}})
    assert json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())["1"] == "nan"


@in_loop
async def test_no_secret_reaches_the_disk_or_the_model_even_a_character_at_a_time(place, model, monkeypatch):
    secret = "Zq7-" + "very-private-" * 2
    monkeypatch.setenv("DEPLOY_TOKEN", secret)
    monkeypatch.setattr(streams, "GATHER_SECONDS", 0)
    place.write({".env": f"{secret}\n{SHAPED[0]}\n"})
    slowly = 'while IFS= read -rn1 c; do printf %s "$c"; sleep 0.002; done < .env; seq 70000; cat .env'
    model.answer = steps(shell(slowly), Answer(f"It is {secret}, or {SHAPED[1]}", chunk=1, gap=0.001))
    async with LocalForgeClient(place.root) as client:
        session = (await client.create_session()).session_id
        events = await turn(client, session, f"Is it {secret}?")
    folder = client.home.folder(session).path
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file()).decode(errors="replace")
    everything = stored + streamed(events, "tool.output_delta") + json.dumps([one.body for one in model.requests])
    assert (folder / "artifacts").exists() and not any(one[:12] in everything for one in (secret, *SHAPED[:2]))
    assert streamed(events) == f"It is {MARK}, or {MARK}" and events[0].redaction == {"class": "redacted"}


def test_a_token_in_a_urls_user_name_is_found_too():
    assert Redactor().text(f"https://{SHAPED[1]}:x-oauth-basic@host") == f"https://{MARK}:{MARK}@host"


def test_the_name_of_a_column_is_no_secret():
    assert environment_secrets({"PARTITION_KEY": "session_id"}) == set()


@in_loop
async def test_thinking_that_repeats_a_secret_answer_goes_back_to_the_model_and_is_not_stored(tmp_path, model):
    place, secret = furnished(tmp_path / "project", model.url, api="anthropic"), "Zq7-very-private"
    asking = calls("request_user_input", questions=[{"id": "pin", "question": "PIN?", "isSecret": True}])
    model.answer = steps(asking, Answer(thinking=f"So it is {secret}.", tools=[("get_context_remaining", {})]), "Done.")
    async with ForgeAgent(place.root, answer=lambda _: {"pin": secret}) as agent:
        await agent.run("go")
        assert model.requests[-1].body["messages"][-2]["content"][0]["thinking"] == f"So it is {secret}."
        model.answer = lambda _: "Yes."
        await agent.run("more")
    assert secret not in agent.client.home.folder(agent.session_id).log.path.read_text()
    assert secret not in json.dumps(model.requests[-1].body)
