"""The mock's streams, read by the vendors' own SDKs, so that it cannot share a mistake with Forge."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
lazy import anthropic
lazy import openai

from forge.protocol.conversation import Message
from tests.mock_model import Answer, MockModel
from tests.providers.asking import in_turn
from tests.providers.chatting import HELLO, each_api, reply_from

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9}
ANSWERS = (Answer("Let me see", tools=[("a", {"x": "é"}), ("b", {})], thinking="Hmm, well"), Answer(ending="error"))


def test_openais_sdk_reads_the_stream():
    with MockModel(in_turn(*ANSWERS)) as mock, openai.OpenAI(base_url=mock.url, api_key="k") as client:
        with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
            whole = stream.get_final_completion()
        with pytest.raises(openai.APIError, match="Overloaded"):
            list(client.chat.completions.create(**ASK, stream=True))
    message = whole.choices[0].message
    calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls]
    assert (message.content, calls) == ("Let me see", [("call-1", "a", '{"x": "\\u00e9"}'), ("call-2", "b", "{}")])
    assert (whole.choices[0].finish_reason, whole.usage.total_tokens) == ("tool_calls", 12)


def test_anthropics_sdk_reads_the_stream():
    with MockModel(in_turn(*ANSWERS)) as mock, anthropic.Anthropic(base_url=mock.url[:-3], api_key="k") as client:
        with client.messages.stream(**ASK) as stream:
            whole = stream.get_final_message()
        with pytest.raises(anthropic.APIError, match="Overloaded"):
            list(client.messages.create(**ASK, stream=True))
    thought, said, first, second = whole.content
    assert (thought.thinking, thought.signature, said.text) == ("Hmm, well", "signed", "Let me see")
    assert (first.input, second.input, whole.stop_reason) == ({"x": "é"}, {}, "tool_use")
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (10, 2)


@each_api
async def test_a_process_follows_its_script_through_a_tool_call(api, tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        'from tests.mock_model import Answer, steps\nanswer = steps(Answer(tools=[("see", {})]), "All done")\n'
    )
    command = [sys.executable, "-m", "tests.mock_model", "--script", script, "--chunk", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            mock, messages = SimpleNamespace(url=process.stdout.readline().strip()), []
            for key in ("call-1", "call-2"):
                messages += HELLO
                asked, _ = await reply_from(mock, api, messages)
                assert asked.message.tool_calls[0].id == key
                messages += [asked.message, Message(role="tool", tool_call_id=key, images=("data:image/png;base64,",))]
                done, heard = await reply_from(mock, api, messages)
                assert heard == ["All d", "one"]
                messages.append(done.message)
        finally:
            process.kill()
