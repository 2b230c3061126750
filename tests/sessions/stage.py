"""A workspace whose model plays the script that a Turn's input names, and clearing up after detached Turns."""

import asyncio
from contextlib import contextmanager, suppress

import psutil

from forge import LocalForgeClient
from forge.protocol.events import Event, new_id
from tests.mock_model import Answer, MockModel, steps
from tests.sessions.agents import ESCALATE, QUESTION, calls, furnished, shell
from tests.tools.processes import family

PLAN = [{"step": "Look", "status": "completed"}, {"step": "Report", "status": "in_progress"}]
SCRIPTS = {
    "say": lambda text: [text],
    "shell": lambda command: [shell(command), "Done."],
    "escalate": lambda command: [shell(command, **ESCALATE), "Done."],
    "ask": lambda _: [calls("request_user_input", **QUESTION), "Thanks."],
    "both": lambda command: [shell(command, **ESCALATE), calls("request_user_input", **QUESTION), "Thanks."],
    "sleep": lambda mark: [shell(family(mark))],
    "fail": lambda _: [Answer("No.", status=401)],
}


def play(body):
    """`shell ls` runs ls, and so on."""
    asked = [message["content"] for message in body["messages"] if message["role"] == "user"][-1]
    name, _, argument = asked.rpartition("\n\n")[2].partition(" ")  # past the note that follows an undo
    return steps(*SCRIPTS[name](argument))(body)


@contextmanager
def stage(folder):
    with MockModel(play) as model:
        place = furnished(folder / "project", model.url, more="prices = { input = 100, output = 500 }\n")
        try:
            yield place, model
        finally:
            for host in hosts(place):
                with suppress(psutil.NoSuchProcess):
                    host.terminate()


def hosts(place):
    """The processes that run this workspace's detached Turns."""
    wanted = ["forge.session.detached", str(place.root.resolve())]
    return [one for one in psutil.process_iter(["cmdline"]) if (one.info["cmdline"] or [])[-2:] == wanted]


def looking(place, look):
    """What a client of this process finds."""

    async def run():
        async with LocalForgeClient(place.root) as client:
            return await asyncio.wait_for(look(client), 120)

    return asyncio.run(run())


def from_the_future(place, session, turn_id=None):
    """Appends an event of a newer minor version to a Session that has no owner."""
    fields = {"kind": "turn.weather_changed", "version": {"major": 1, "minor": 9}, "payload": {"text": "rain"}}
    when = {"event_id": new_id(), "seq": 0, "occurred_at": "2030-01-01T00:00:00.000Z"}
    log = LocalForgeClient(place.root).home.folder(session).log
    return log.append(Event(**fields, **when, session_id=session, turn_id=turn_id, mood=1))
