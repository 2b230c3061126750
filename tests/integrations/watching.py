"""Processes, found by a word in their command line."""

import secrets
import time

import psutil


def sleeper():
    """A number of seconds that no other process sleeps for."""
    return f"600.{secrets.randbelow(10**12)}"


def running(word):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if (process.info["cmdline"] or [])[1:] == [word]]


def eventually(condition):
    limit = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.02)
