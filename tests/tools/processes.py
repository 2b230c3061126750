"""Finding what a command left behind, by a mark in its command line."""

import random
import time

import psutil


def new_mark():
    """A number of seconds that no other test sleeps for."""
    return f"{random.randrange(10**6, 10**7)}.{random.randrange(10**6)}"


def family(mark):
    """A script whose children leave its session and its parentage, and which then says so and waits."""
    return f"setsid sleep {mark} & (setsid sleep {mark} &) ; (sh -c 'sleep {mark} &' &) ; echo started; sleep {mark}"


def marked(mark):
    return [one for one in psutil.process_iter(["cmdline"]) if any(mark in word for word in one.info["cmdline"] or ())]


def eventually(holds, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.01)
    return found


def sleeping(mark):
    """Only the `sleep` itself, not the shells and supervisors that were told to run it."""
    return [one for one in marked(mark) if one.info["cmdline"][1:] == [mark]]
