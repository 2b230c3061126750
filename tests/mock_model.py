"""A model server on loopback that speaks the OpenAI and Anthropic APIs, for tests and benchmarks.

with MockModel(lambda body: "billing") as mock:   # or lambda body: Answer(status=429)
    ...                                           # base_url = mock.url

python -m tests.mock_model --delay 0.2            # prints its URL, then serves until it is killed
"""

import argparse
import asyncio
import json
import socket
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


@dataclass
class Answer:
    text: str = ""
    """The reply, or the error's message if `status` is not 200."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes | dict | None = None
    """Sent in place of the body that the other fields describe."""
    delay: float = 0
    finish: str = "stop"
    """In OpenAI's words, for every API."""
    tool: tuple[str, dict] | None = None
    """The name and arguments of a tool to call."""
    input_tokens: int = 10
    output_tokens: int = 2
    model: str | None = None
    hang_up: bool = False
    """Close the connection without a reply."""


class Request(NamedTuple):
    body: dict
    headers: dict
    """Names are in lower case."""
    path: str


def last_word(body):
    content = body["messages"][-1]["content"] if "messages" in body else body["input"]
    return (content if isinstance(content, str) else content[-1]["text"]).split()[-1]


class MockModel:
    """`answer` runs on the server's one thread, so it should return `Answer(delay=...)` rather than sleep."""

    def __init__(self, answer=last_word, *, host="127.0.0.1", tls=None, keep_requests=True):
        self.answer = answer
        self.requests = []
        self.in_flight = 0
        self.most_in_flight = 0
        self._tls = tls
        self._keep_requests = keep_requests
        self._socket = socket.create_server((host, 0), backlog=1024)
        self.port = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/v1"

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self.serve(started.set)), daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def serve(self, on_start):
        self._loop, self._stop, self._transports = asyncio.get_running_loop(), asyncio.Event(), set()
        server = await self._loop.create_server(
            lambda: _Connection(self), sock=self._socket, backlog=1024, ssl=self._tls
        )
        on_start()
        await self._stop.wait()
        # A connection takes a few turns of the loop to go from accepted to known, and from aborted to closed.
        self._loop.remove_reader(self._socket)
        for _ in range(5):
            for transport in list(self._transports):
                transport.abort()
            await asyncio.sleep(0)
        server.close()


class _Connection(asyncio.Protocol):
    def __init__(self, mock):
        self.mock = mock
        self.buffer = bytearray()

    def connection_made(self, transport):
        self.transport = transport
        self.mock._transports.add(transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def connection_lost(self, _):
        self.mock._transports.discard(self.transport)

    def data_received(self, data):
        self.buffer += data
        if (end := self.buffer.find(b"\r\n\r\n")) < 0:
            return
        line, *lines = self.buffer[:end].decode("latin-1").split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (header.partition(":") for header in lines)}
        size = end + 4 + int(headers.get("content-length", 0))
        if len(self.buffer) < size:
            return
        request = Request(json.loads(self.buffer[end + 4 : size] or b"{}"), headers, line.split()[1])
        del self.buffer[:size]
        self.receive(request)

    def receive(self, request):
        mock = self.mock
        if mock._keep_requests:
            mock.requests.append(request)
        mock.in_flight += 1
        mock.most_in_flight = max(mock.most_in_flight, mock.in_flight)
        answer = mock.answer(request.body)
        answer = Answer(answer) if isinstance(answer, str) else answer
        if answer.delay:
            mock._loop.call_later(answer.delay, self.respond, request, answer)
        else:
            self.respond(request, answer)

    def respond(self, request, answer):
        self.mock.in_flight -= 1
        if answer.hang_up or self.transport.is_closing():
            self.transport.abort()
            return
        body = _body(request, answer) if answer.body is None else answer.body
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", "content-length": len(data), **answer.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.transport.write(f"HTTP/1.1 {answer.status} Mock\r\n{head}\r\n".encode() + data)


def _body(request, answer):
    if answer.status != 200:
        return {"error": {"type": "mock_error", "message": answer.text}}
    path = request.path.partition("?")[0]
    shape = _message if path.endswith("/messages") else _response if path.endswith("/responses") else _completion
    return {"id": "mock-1", "model": answer.model or request.body.get("model"), **shape(answer)}


def _completion(answer):
    message = {"role": "assistant", "content": answer.text}
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        message |= {
            "content": answer.text or None,
            "tool_calls": [{"id": "call-1", "type": "function", "function": function}],
        }
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if answer.tool else answer.finish}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }


def _message(answer):
    content = [{"type": "text", "text": answer.text}] if answer.text else []
    if answer.tool:
        content.append({"type": "tool_use", "id": "call-1", "name": answer.tool[0], "input": answer.tool[1]})
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": STOP_REASONS["tool_calls" if answer.tool else answer.finish],
        "stop_sequence": None,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


def _response(answer):
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    output = [{"type": "message", "id": "item-1", "role": "assistant", "status": "completed", "content": [part]}]
    if answer.tool:
        name, arguments = answer.tool
        call = {"type": "function_call", "id": "item-2", "call_id": "call-1", "status": "completed"}
        output.append({**call, "name": name, "arguments": json.dumps(arguments)})
    cut = answer.finish == "length"
    return {
        "object": "response",
        "created_at": 1,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": output,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answers with the last word of the last message.")
    parser.add_argument("--delay", type=float, default=0, help="seconds before each reply")
    delay = parser.parse_args().delay
    mock = MockModel(lambda body: Answer(last_word(body), delay=delay), keep_requests=False)
    asyncio.run(mock.serve(lambda: print(mock.url, flush=True)))
