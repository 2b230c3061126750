import asyncio
from contextlib import aclosing

import pytest

from forge.protocol.conversation import Message, ToolSchema
from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers.chat import Chat

each_api = pytest.mark.parametrize("api", ["openai", "anthropic"])

HELLO = [Message(role="user", text="say hello")]
WEATHER = ToolSchema(
    name="get_weather",
    description="Get the current weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


class Heard(list):
    async def __call__(self, text):
        self.append(text)


class closing(aclosing):
    async def __aexit__(self, *_):
        await self.thing.close()


def chat_with(mock, api="openai", **settings):
    return closing(Chat("main", ProviderConfig(**{"api": api, "base_url": mock.url, "model": "small", **settings})))


async def reply_from(mock, api="openai", messages=HELLO, tools=(), on_retry=None, **settings):
    """The reply, and the pieces in which its text was heard."""
    heard = Heard()
    async with chat_with(mock, api, **settings) as chat:
        return await chat.reply(messages, tools, heard, on_retry), heard


async def failure_of(work):
    with pytest.raises(ForgeError) as caught:
        await work
    return caught.value


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)
