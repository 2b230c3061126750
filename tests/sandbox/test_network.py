"""Conformance: the network. Every address here is a listener that the test opened."""

import os
import select
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SETUP = "from socket import *"


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def open_listener(address, family=socket.AF_INET, kind=socket.SOCK_STREAM):
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            return listener

        yield open_listener


@pytest.fixture
def gateway():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("with_a_port", [False, True])
def test_no_listener_hears_from_the_sandbox(allowed, listen, folders, monkeypatch, with_a_port):
    monkeypatch.chdir(folders / "work")  # a socket's path has room for about 100 bytes
    port = listen(("127.0.0.1", 0)).getsockname()[1]
    tcp, other_host = listen(("127.0.0.1", 0)), listen(("127.0.0.2", port))
    udp = listen(("127.0.0.1", port), kind=socket.SOCK_DGRAM)
    unix = [listen(name, socket.AF_UNIX) for name in ("../shelf/s", "../outside/s", f"\0forge-test-{os.getpid()}")]
    datagrams = listen("../shelf/d", socket.AF_UNIX, socket.SOCK_DGRAM)
    attempts = [
        *(f"socket().connect({listener.getsockname()})" for listener in (tcp, other_host)),
        f"socket().sendto(b'x', MSG_FASTOPEN, {tcp.getsockname()})",
        f"socket(AF_INET6).connect(('::ffff:127.0.0.2', {port}))",
        f"s = socket(type=SOCK_DGRAM); s.settimeout(1); s.connect({udp.getsockname()}); s.send(b'x'); s.recv(1)",
        *(f"socket(AF_UNIX).connect({listener.getsockname()!r})" for listener in unix),
        "socketpair(type=SOCK_DGRAM)[0].sendto(b'x', '../shelf/d')",
    ]
    assert allowed(attempts, SETUP, ports=(port,) if with_a_port else ()) == []
    assert select.select([tcp, other_host, udp, *unix, datagrams], [], [], 0)[0] == []


def test_a_granted_connection_cannot_be_turned_elsewhere(allowed, listen):
    port = listen(("127.0.0.1", 0)).getsockname()[1]
    other_host = listen(("127.0.0.2", port))
    setup = f"{SETUP}; import ctypes; s = create_connection(('127.0.0.1', {port}))"
    setup += "; ctypes.CDLL(None).connect(s.fileno(), bytes(16), 16)"  # AF_UNSPEC asks to disconnect
    attempts = [f"s.connect(('127.0.0.2', {port}))", f"s.sendto(b'x', MSG_FASTOPEN, ('127.0.0.2', {port}))"]
    assert allowed(attempts, setup, ports=(port,)) == []
    assert select.select([other_host], [], [], 0)[0] == []


def test_python_reaches_a_granted_port_from_threads_and_asyncio(python, gateway):
    code = f"""
import asyncio, urllib.request
def blocking():
    return urllib.request.urlopen("http://127.0.0.1:{gateway}/").read()
async def streaming():
    reader, writer = await asyncio.open_connection("localhost", {gateway})
    writer.write(b"GET / HTTP/1.0\\r\\n\\r\\n")
    return (await reader.read())[-5:]
async def main():
    print(await asyncio.gather(streaming(), streaming(), asyncio.to_thread(blocking), asyncio.to_thread(blocking)))
asyncio.run(main())
"""
    done = python(code, ports=(gateway,))
    assert done.stdout.decode().strip() == str([b"hello"] * 4), done.stderr


def test_node_reaches_a_granted_port_within_a_small_memory_limit(sandbox, profile, gateway, node):
    code = f"fetch('http://127.0.0.1:{gateway}/').then(reply => reply.text()).then(console.log)"
    profile = replace(profile, readable=(node,), ports=(gateway,), memory_mb=256)
    done = sandbox.run(["sh", "-c", '"$0" -e "$1"; echo $?', node, code], profile, timeout=30)
    assert done.stdout == b"hello\n0\n", done.stderr


def test_a_granted_port_with_no_listener_is_refused(python):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
        done = python(f"{SETUP}; create_connection({address}).send(b'x')", ports=(address[1],))
    assert b"ConnectionRefusedError" in done.stderr


def test_the_network_switch_opens_ip_and_not_unix_sockets(allowed, listen, folders, monkeypatch):
    monkeypatch.chdir(folders / "work")
    tcp, udp = listen(("127.0.0.2", 0)), listen(("127.0.0.1", 0), kind=socket.SOCK_DGRAM)
    unix = [listen(name, socket.AF_UNIX) for name in ("../shelf/s", f"\0forge-test-{os.getpid()}")]
    fine = [
        f"socket().connect({tcp.getsockname()})",
        f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
        "create_server(('127.0.0.1', 0)).close()",
    ]
    refused = [f"socket(AF_UNIX).connect({listener.getsockname()!r})" for listener in unix]
    assert allowed([*fine, *refused], SETUP, network=True) == fine
    assert select.select([tcp, udp, *unix], [], [], 0)[0] == [tcp, udp]
