"""The three request and reply formats: OpenAI's Chat Completions and Responses, and Anthropic's Messages."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from forge.protocol.conversation import ToolSchema
from forge.protocol.provider import REACHING
from forge.providers.reply import Call, Reply

Json = dict[str, Any]

_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_ANTHROPIC_OUTPUT_LIMIT = 4096
_FINISHED = {None, "stop", "eos", "tool_calls", "function_call", "end_turn", "stop_sequence", "tool_use", "completed"}
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "reasoning_deadline_exceeded"}
_FAILED = {"error", "abort", "insufficient_system_resource", "server_timeout", "failed", "cancelled"}
# Anthropic says to discard such a reply, and not to run its tool calls.
_FAILED |= {"schema_enforcement_failed"}
_PENDING = {"queued", "in_progress"}
_REACHING_IN_NAME_ONLY = {"tools", "prompt_cache_key", "server_timeout_minutes"}
# Tools that the caller runs. Listing these, not the vendor's, keeps a new hosted tool shut.
_OWN_TOOL = re.compile(r"function|custom|namespace|local_shell|apply_patch|computer\w*|(bash|text_editor|memory)_\d+")


class Tokens(NamedTuple):
    input: int
    """Including those read from or written to the vendor's prompt cache."""
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_hour: int = 0
    """The part of `cache_write` that Anthropic keeps for an hour, at a higher price."""


class _Content(NamedTuple):
    text: str
    calls: tuple[Call, ...]
    stops: set[str | None]
    tokens: Tokens | None


@dataclass(frozen=True, slots=True)
class Completion:
    """A server's reply, checked to be one."""

    body: Json
    text: str
    calls: tuple[Call, ...]
    stops: set[str | None]
    tokens: Tokens | None

    @property
    def truncated(self) -> bool:
        return bool(self.stops & _CUT_OFF)

    def reply(self, *, cost: float | None, seconds: float, cached: bool) -> Reply:
        tokens = self.tokens or Tokens(0, 0)
        model = str(self.body.get("model") or "")
        return Reply(self.text, model, self.truncated, tokens.input, tokens.output, cost, seconds, cached, self.calls)

    def is_whole(self, limit: int | None) -> bool:
        """Whether it is all that was asked for. Stopping at the request's own limit counts; stopping short doesn't."""
        at_limit = limit is not None and self.tokens is not None and self.tokens.output >= limit
        ended = self.stops <= (_FINISHED | _CUT_OFF if at_limit else _FINISHED)
        return ended and bool(self.calls or self.text.strip())


@dataclass(frozen=True)
class Dialect:
    api: str
    path: str
    content: Callable[[Json], _Content]

    def read(self, data: bytes) -> Completion:
        """Raises ValueError unless `data` is a reply in this format."""
        try:
            body = json.loads(data)
            content = self.content(body)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("not a reply") from error
        counted = all(type(count) is int and 0 <= count < 2**40 for count in content.tokens or ())
        if body.get("error") or content.stops & (_FAILED | _PENDING) or not counted:
            raise ValueError("not a reply")
        return Completion(body, *content)


def _chat_content(body: Json) -> _Content:
    choices = body["choices"]
    message = choices[0]["message"]
    asked = [call.get("function") or call.get("custom") for call in message.get("tool_calls") or ()]
    calls = tuple(map(_call, asked or filter(None, [message.get("function_call")])))
    if choices[0].get("error") or not (calls or "content" in message or "role" in message):
        raise ValueError("not a reply")
    tokens = None
    if (usage := body.get("usage")) and usage.get("completion_tokens") is not None:
        cached = _cached(usage.get("prompt_tokens_details") or {})
        tokens = Tokens(usage.get("prompt_tokens") or 0, usage["completion_tokens"], *cached)
    # Every choice and tool call is taken apart again when a program asks for a stream.
    if not all(isinstance(call, dict) for choice in choices for call in choice["message"].get("tool_calls") or ()):
        raise ValueError("not a reply")
    content = message.get("content")
    text = _text((message.get("refusal") or "") if content is None else content)
    return _Content(text, calls, {choice.get("finish_reason") for choice in choices}, tokens)


def _messages_content(body: Json) -> _Content:
    tokens = None
    if usage := body.get("usage"):
        read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        tokens = Tokens(usage["input_tokens"] + read + written, usage["output_tokens"], read, written, hour)
    calls = tuple(_call(block) for block in _list(body["content"]) if block["type"] == "tool_use")
    return _Content(_text(body["content"]), calls, {body.get("stop_reason")}, tokens)


def _responses_content(body: Json) -> _Content:
    tokens = None
    if usage := body.get("usage"):
        cached = _cached(usage.get("input_tokens_details") or {})
        tokens = Tokens(usage["input_tokens"], usage["output_tokens"], *cached)
    text = "".join(_text(_list(item["content"])) for item in _list(body["output"]) if item["type"] == "message")
    calls = tuple(_call(item) for item in body["output"] if item["type"].endswith("_call"))
    stop = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
    return _Content(text, calls, {stop}, tokens)


def _call(part: object) -> Call:
    """In any of the formats. What cannot be made out is left blank."""
    call = part if isinstance(part, dict) else {}
    given = call.get("arguments") or call.get("input") or call.get("action") or {}
    name = call.get("name") or call.get("type") or ""
    return Call(str(name), given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


def _cached(details: Json) -> tuple[int, int]:
    return details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in _list(content) if part["type"] in ("text", "output_text"))


def _list(value: object) -> list[Json]:
    """An empty string or object iterates like an empty list, and would be read as an empty answer."""
    if not isinstance(value, list):
        raise TypeError("not a list")
    return value


CHAT = Dialect("openai", "/chat/completions", _chat_content)
RESPONSES = Dialect("openai", "/responses", _responses_content)
MESSAGES = Dialect("anthropic", "/messages", _messages_content)


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    body: Json
    betas: str | None = None
    """The `anthropic-beta` header, which changes replies as the body does."""

    @property
    def deterministic(self) -> bool:
        return self.body.get("temperature") == 0

    @property
    def output_limit(self) -> int | None:
        """The most tokens that the reply may have, over all its choices."""
        limits = [self.body[key] for key in _OUTPUT_LIMITS if self.body.get(key) is not None]
        choices = self.body.get("n") or 1
        if limits and all(type(count) is int and 0 < count < 2**31 for count in (*limits, choices)):
            return int(max(limits) * choices)
        return None

    def hosted_tool(self, params: Mapping[str, Any]) -> str | None:
        """Names something that the server would run, fetch or forward for the caller, unless `params` replace it."""
        asked = {key: value for key, value in self.body.items() if key not in params}
        for key, value in asked.items():
            if REACHING.search(key) and key not in _REACHING_IN_NAME_ONLY and value not in (None, []):
                return key
        tools = asked["tools"] if isinstance(asked.get("tools"), list) else []
        kinds = (str(tool.get("type") or "custom") for tool in tools if isinstance(tool, dict))
        return next((kind for kind in kinds if not _OWN_TOOL.fullmatch(kind)), None)

    def pinned(self, model: str, params: Mapping[str, Any]) -> Request:
        if self.dialect is RESPONSES:
            params = {"max_output_tokens" if key in _OUTPUT_LIMITS else key: value for key, value in params.items()}
        return Request(self.dialect, {**overlay(self.body, params), "model": model}, self.betas)


def conversation(api: str, model: str, messages: list[Json], params: Json, tools: Sequence[ToolSchema] = ()) -> Request:
    if tools:
        schemas = [tool.anthropic() if api == "anthropic" else tool.openai() for tool in tools]
        params = {**params, "tools": [*params.get("tools", ()), *schemas]}
    if api != "anthropic":
        return Request(CHAT, {**params, "model": model, "messages": messages})
    body = {"max_tokens": _ANTHROPIC_OUTPUT_LIMIT, **params, "model": model}
    roles = ("system", "developer")
    if system := [message.get("content") or "" for message in messages if message["role"] in roles]:
        body["system"] = _system(system)
    return Request(MESSAGES, {**body, "messages": [message for message in messages if message["role"] not in roles]})


def _system(contents: list[Any]) -> str | list[Any]:
    """Blocks pass as they are, since they may carry `cache_control`."""
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    parts = (content if isinstance(content, list) else [{"type": "text", "text": content}] for content in contents)
    return [block for blocks in parts for block in blocks]


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """The output limit has several names, and servers refuse a request with two of them."""
    replaced = _OUTPUT_LIMITS if any(key in over for key in _OUTPUT_LIMITS) else ()
    return {**{key: value for key, value in under.items() if key not in replaced}, **over}
