"""Against a real server that speaks both APIs, such as llama-server: set FORGE_TEST_MODEL_URL to its /v1."""

import os

import pytest

from tests.providers.asking import ask_once
from tests.providers.test_gateway import in_case, run_program

URL = os.environ.get("FORGE_TEST_MODEL_URL")
pytestmark = pytest.mark.skipif(not URL, reason="FORGE_TEST_MODEL_URL names no real model")

QUESTION = "What is the capital of France?"
SETTINGS = {"base_url": URL, "model": "SmolLM2-360M-Instruct", "params": {"temperature": 0, "max_tokens": 12}}
ASK = {"model": "any", "messages": [{"role": "user", "content": QUESTION}]}
OPENAI = f"""
import openai
client = openai.OpenAI()
print(client.chat.completions.create(**{ASK}).choices[0].message.content)
print("".join(chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**{ASK}, stream=True)))
print(client.responses.create(model="any", input={QUESTION!r}).output_text)
with client.responses.stream(model="any", input={QUESTION!r}) as stream:
    print(stream.get_final_response().output_text)
"""
ANTHROPIC = f"""
import anthropic
client = anthropic.Anthropic()
print(client.messages.create(**{ASK}, max_tokens=99).content[0].text)
with client.messages.stream(**{ASK}, max_tokens=99) as stream:
    print("".join(stream.text_stream))
"""


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_the_model_answers_and_a_rerun_is_cached(connect, api):
    first, again = [await ask_once(connect(api=api, **SETTINGS), QUESTION) for _ in range(2)]
    assert "Paris" in first.text
    assert first.input_tokens > first.output_tokens > 0
    assert (first.cached, first.truncated, again.cached, again.text) == (False, False, True, first.text)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_reply_that_stops_at_the_limit_is_marked_and_reused(connect, api):
    first, again = [await ask_once(connect(api=api, **SETTINGS), QUESTION, params={"max_tokens": 2}) for _ in range(2)]
    assert (first.truncated, first.output_tokens, again.cached) == (True, 2, True)


@pytest.mark.parametrize(("api", "calls"), [("openai", 4), ("anthropic", 2)])
async def test_an_official_sdk_reaches_the_model_through_the_gateway(connect, api, calls):
    async with in_case(connect(api=api, **SETTINGS)) as (_, grant):
        printed = await run_program(OPENAI if api == "openai" else ANTHROPIC, grant.env)
        replies = grant.end()
    assert ["Paris" in reply.text for reply in replies] == [True] * calls
    assert printed == [word for reply in replies for word in reply.text.split()]
