"""A model server on loopback that speaks the OpenAI and Anthropic APIs, for tests and benchmarks.

with MockModel(lambda body: "billing") as mock:   # or lambda body: Answer(status=429)
    ...                                           # base_url = mock.url

MockModel(steps(Answer(tools=[("Read", {"file_path": "a"})]), Answer("Done.", chunk=2, gap=0.01)))

python -m tests.mock_model --delay 0.2            # prints its URL, then serves until it is killed
python -m tests.mock_model --script model.py      # the file defines answer(body)
"""

import argparse
import asyncio
import json
import runpy
import socket
import threading
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests import mock_wire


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
    tools: list[tuple[str, dict | str]] = field(default_factory=list)
    """Several calls at once. Arguments that are a string are sent as they are, so they can be malformed."""
    thinking: str = ""
    streams: bool = True
    """Whether a request for a stream gets one. The fields below apply only then."""
    chunk: int = 4
    """Characters of text or arguments in each event."""
    gap: float = 0
    """Seconds between events."""
    ending: str = "finish"
    """What follows the content. Or `hang` until the client leaves, `error` (an event), `eof` (a clean end of the
    body) or `reset` (a broken connection)."""
    events: list[dict | bytes] | None = None
    """Sent in place of the content and its finish. Bytes go out as they are."""


class Request(NamedTuple):
    body: dict
    headers: dict
    """Names are in lower case."""
    path: str


def last_word(body):
    content = body["messages"][-1]["content"] if "messages" in body else body["input"]
    return (content if isinstance(content, str) else content[-1]["text"]).split()[-1]


def steps(*answers):
    """The first answer follows a user's message, the next one that answer's tool results, and so on."""

    def answer(body):
        step = 0
        for message in reversed(body["messages"]):
            if message["role"] == "assistant":
                if not mock_wire.calls_in(message):
                    break
                step += 1
            elif message["role"] == "user" and not _carries_results(message["content"]):
                break
        return answers[min(step, len(answers) - 1)]

    return answer


def _carries_results(content):
    if isinstance(content, str):
        return False
    return content[-1]["type"] == "tool_result" or content[0].get("text", "").startswith("From the tool call")


class MockModel:
    """`answer` runs on the server's one thread, so it should return `Answer(delay=...)` rather than sleep."""

    def __init__(self, answer=last_word, *, host="127.0.0.1", tls=None, keep_requests=True):
        self.answer = answer
        self.requests = []
        self.in_flight = 0
        self.most_in_flight = 0
        self.abandoned = 0
        """Requests whose client left before the reply was over."""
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
        self.streaming = None

    def connection_made(self, transport):
        self.transport = transport
        self.mock._transports.add(transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def connection_lost(self, _):
        self.mock._transports.discard(self.transport)
        if self.streaming and self.streaming.cancel():
            self.mock.abandoned += 1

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
        asked = isinstance(request.body, dict) and request.body.get("stream")
        if asked and answer.streams and answer.status == 200 and answer.body is None:
            self.streaming = asyncio.create_task(self.stream(request, answer))
            self.streaming.add_done_callback(self.streamed)
        elif answer.delay:
            mock._loop.call_later(answer.delay, self.respond, request, answer)
        else:
            self.respond(request, answer)

    async def stream(self, request, answer):
        await asyncio.sleep(answer.delay)
        if answer.hang_up:
            return self.transport.abort()
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **answer.headers}
        self.transport.write(_head(200, headers))
        for number, event in enumerate(mock_wire.events(request, answer)):
            if number and answer.gap:
                await asyncio.sleep(answer.gap)
            if not self.transport.is_closing():
                self.transport.write(b"%x\r\n%s\r\n" % (len(event), event))
        if answer.ending == "hang":
            await asyncio.Event().wait()
        return self.transport.close() if answer.ending == "reset" else self.transport.write(b"0\r\n\r\n")

    def streamed(self, _):
        self.mock.in_flight -= 1

    def respond(self, request, answer):
        self.mock.in_flight -= 1
        if answer.hang_up or self.transport.is_closing():
            self.transport.abort()
            return
        body = mock_wire.body(request, answer) if answer.body is None else answer.body
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", "content-length": len(data), **answer.headers}
        self.transport.write(_head(answer.status, headers) + data)


def _head(status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Mock\r\n{lines}\r\n".encode()


def main():
    parser = argparse.ArgumentParser(description="Answers with the last word of the last message.")
    parser.add_argument("--script", help="a Python file whose answer(body) gives the replies instead")
    parser.add_argument("--delay", type=float, help="seconds before each reply")
    parser.add_argument("--gap", type=float, help="seconds between a stream's events")
    parser.add_argument("--chunk", type=int, help="characters in each of a stream's events")
    options = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    script = runpy.run_path(options.pop("script"))["answer"] if "script" in options else last_word

    def answer(body):
        found = script(body)
        return Answer(found, **options) if isinstance(found, str) else replace(found, **options)

    mock = MockModel(answer, keep_requests=False)
    asyncio.run(mock.serve(lambda: print(mock.url, flush=True)))


if __name__ == "__main__":
    main()
