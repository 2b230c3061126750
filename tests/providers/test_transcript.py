"""What each API is sent, and how the pieces of its streams are read."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.conversation import Message, ToolCall
from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import transcript
from forge.providers.assembly import Assembly
from forge.providers.dialects import CHAT, MESSAGES
from forge.providers.faults import Fault
from tests.providers.chatting import WEATHER

IMAGE = "data:image/png;base64,AAAA"
HISTORY = [
    Message(role="system", text="Be brief."),
    Message(role="user", text=""),
    Message(role="assistant", text=" \n"),
    Message(role="user", text="Look"),
    Message(
        role="assistant",
        tool_calls=(ToolCall(id="f:0", name="see", arguments='{"a":1}'), ToolCall(id="b", name="see", arguments="{")),
    ),
    Message(role="tool", tool_call_id="f:0", images=(IMAGE,)),
    Message(role="tool", tool_call_id="b", text="Not JSON", is_error=True),
    Message(role="user", text="And this", images=(IMAGE,)),
]


def sent(api, messages, tools=(), /, **params):
    return transcript.request(ProviderConfig(api=api, model="m", params=params), messages, tools).body


def text(words):
    return {"type": "text", "text": words}


def read(dialect, events):
    assembly = Assembly.of(dialect)
    heard = "".join(assembly.add(json.dumps(event)) for event in events)
    completion = dialect.read(json.dumps(assembly.body()).encode())
    assert heard == completion.text
    return transcript.reply(dialect, completion), completion


def calls_from(*fragments):
    choices = [*({"delta": {"tool_calls": [fragment]}} for fragment in fragments), {"finish_reason": "tool_calls"}]
    return read(CHAT, [{"choices": [choice]} for choice in choices])[0]


def test_anthropic_gets_results_together_and_no_blank_text():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    body = sent("anthropic", HISTORY)
    assert (body["system"], "tools" in body) == ("Be brief.", False)
    assert [turn["role"] for turn in body["messages"]] == ["user", "assistant", "user"]
    assert [turn["content"] for turn in body["messages"]] == [
        [text("(empty)"), text("Look")],
        [
            {"type": "tool_use", "id": "f_3a0", "name": "see", "input": {"a": 1}},
            {"type": "tool_use", "id": "b", "name": "see", "input": {"INVALID_JSON": "{"}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "f_3a0", "content": [image], "is_error": False},
            {"type": "tool_result", "tool_use_id": "b", "content": [text("Not JSON")], "is_error": True},
            text("And this"),
            image,
        ],
    ]


def test_openai_gets_a_tools_image_after_all_the_results():
    image = {"type": "image_url", "image_url": {"url": IMAGE}}
    *_, asked, first, second, shown, last = sent("openai", HISTORY)["messages"]
    assert [call["function"]["arguments"] for call in asked["tool_calls"]] == ['{"a":1}', '{"INVALID_JSON": "{"}']
    assert first == {"role": "tool", "tool_call_id": "f:0", "content": "(empty)"}
    assert second == {"role": "tool", "tool_call_id": "b", "content": "Not JSON"}
    assert shown == {"role": "user", "content": [text("From the tool call f:0:"), image]}
    assert last == {"role": "user", "content": [text("And this"), image]}


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_linked_image_is_refused(api):
    with pytest.raises(ForgeError, match="not a data URL"):
        sent(api, [Message(role="user", images=("pictures/a.png",))])


def test_the_providers_own_tools_stay_beside_the_callers():
    assert sent("anthropic", HISTORY, [WEATHER], tools=[{"name": "x"}])["tools"] == [{"name": "x"}, WEATHER.anthropic()]


def test_thinking_goes_back_in_its_place_and_only_to_its_own_api():
    blocks = [
        {"type": "thinking", "thinking": "First", "signature": "one"},
        text("Calling"),
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "a", "name": "see", "input": {"a": 1}},
    ]
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 4}}},
        *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)),
        {"type": "a_newer_event"},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": None, "output_tokens": 9},
        },
        {"type": "message_stop"},
    ]
    message, completion = read(MESSAGES, events)
    stored = Message.model_validate_json(message.to_bytes())
    assert completion.tokens[:3] == (7, 9, 4)
    assert sent("anthropic", [stored])["messages"][0]["content"] == blocks
    assert "First" not in json.dumps(sent("openai", [stored]))
    assert "Calling" not in json.dumps(stored.opaque)


def test_parallel_calls_may_interleave():
    message = calls_from(
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "two"}},
        {"index": 0, "id": "a", "function": {"name": "one", "arguments": ":1}"}},
        {"index": 1, "id": "", "function": {"name": "", "arguments": "[]"}},
    )
    assert [(c.id, c.name, c.arguments) for c in message.tool_calls] == [("a", "one", '{"x":1}'), ("b", "two", "[]")]


def test_calls_without_an_index_are_told_apart_and_keep_their_signatures():
    signed = {"google": {"thought_signature": "s"}}
    message = calls_from(
        {"id": "a", "function": {"name": "one", "arguments": "{}"}, "extra_content": signed},
        {"id": "b", "function": {"name": "one", "arguments": {"x": 1}}},
    )
    calls = sent("openai", [message])["messages"][0]["tool_calls"]
    assert [(c["function"]["arguments"], c.get("extra_content")) for c in calls] == [("{}", signed), ('{"x": 1}', None)]


def test_missing_and_repeated_ids_are_replaced():
    fragments = ({"index": n, "id": key, "function": {"name": "one"}} for n, key in enumerate(["a", "a", None]))
    assert len({call.id for call in calls_from(*fragments).tool_calls}) == 3


WORDS = st.sampled_from(["", "name", "arguments", "type", "text", "tool_use", "prompt_tokens", "completion_tokens"])
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner)
)


@given(VALUES, VALUES, st.sampled_from(["id", "index", "function", "type", "name", "input", "text"]))
def test_nonsense_in_a_stream_is_a_clean_refusal(value, other, key):
    call = {"index": 0, "id": "a", "function": {"name": "f", "arguments": other}, key: value}
    block = {"type": "tool_use", "id": "a", "name": "f", "input": other, key: value}
    streams = {
        CHAT: [{"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}], "usage": other}],
        MESSAGES: [
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
            {"type": "message_stop"},
        ],
    }
    for dialect, events in streams.items():
        try:
            message, _ = read(dialect, events)
        except Fault, ValueError:
            continue
        assert Message.model_validate_json(message.to_bytes()) == message
