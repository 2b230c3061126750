"""Against a real server that speaks both APIs, such as llama-server: set FORGE_TEST_MODEL_URL to its /v1."""

import json
import os

import pytest

from forge.protocol.conversation import Message
from forge.protocol.provider import ProviderConfig
from forge.providers.chat import Chat
from tests.providers.asking import ask_once
from tests.providers.chatting import WEATHER, Heard, closing, each_api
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


@each_api
async def test_a_streamed_chat_calls_a_tool_and_uses_its_result(api):
    """The server's chat template has to show tools to the model."""
    params = {"temperature": 0, "max_tokens": 60}
    messages, heard = [Message(role="user", text="What is the weather in Paris? Use the get_weather tool.")], Heard()
    async with closing(Chat("live", ProviderConfig(api=api, **SETTINGS | {"params": params}))) as chat:
        asked = await chat.reply(messages, [WEATHER], Heard())
        (call,) = asked.message.tool_calls
        assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
        messages += [asked.message, Message(role="tool", tool_call_id=call.id, text="Sunny, 23 degrees")]
        answered = await chat.reply(messages, [WEATHER], heard)
    assert "23" in answered.message.text
    assert len(heard) > 1
    assert "".join(heard) == answered.message.text
    assert answered.input_tokens > asked.input_tokens > asked.output_tokens > 0
