"""A workspace with an agent whose model follows a script, and ways to watch its Turns."""

import asyncio
import functools
from contextlib import aclosing

from forge.protocol.session_events import EVENTS, TURN_ENDINGS
from tests.mock_model import Answer
from tests.project import Project, git

ESCALATE = {"sandbox_permissions": "require_escalated", "justification": "a test"}
QUESTION = {"questions": [{"id": "colour", "question": "Which?", "options": [{"label": "red"}, {"label": "blue"}]}]}


def furnished(root, url, *, api="openai", more=""):
    """`more` follows the provider's table in forge.toml."""
    project = Project(root, url)
    project.root.mkdir(parents=True)
    git(project.root, "init", "-q")
    config = f'[providers.default]\napi = "{api}"\nbase_url = "{url}"\nmodel = "mock"\nretries = 0\n{more}'
    project.write({".pulsing/forge.toml": config, "notes.txt": "first\n"})
    return project


def calls(name, /, **arguments):
    return Answer(tools=[(name, arguments)])


def shell(command, **more):
    return calls("shell_command", command=command, timeout_ms=600_000, **more)


def in_loop(test):
    """Runs an async test, and fails one that hangs."""

    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(asyncio.wait_for(test(*arguments, **named), 120))

    return run


async def until(client, session, *kinds, after=0):
    """The events up to the first of these kinds, each checked against its published schema."""
    seen = []
    async with aclosing(client.subscribe(session, after)) as events:
        async for event in events:
            assert not EVENTS[event.kind].model_validate(event.payload).model_extra
            seen.append(event)
            if event.kind in kinds:
                return seen
            assert event.kind not in TURN_ENDINGS or event.seq < (await client.get_snapshot(session)).seq, event
    raise AssertionError(f"The Session closed after {[event.kind for event in seen]}")


async def turn(client, session, text="go", *kinds, **more):
    started = await client.start_turn(session, text, **more)
    return await until(client, session, *(kinds or TURN_ENDINGS), after=started.seq - 1)


def kinds(events):
    return [event.kind for event in events if not event.kind.endswith("output_delta")]


def payloads(events, kind):
    return [event.payload for event in events if event.kind == kind]


def streamed(events, kind="turn.output_delta"):
    return "".join(payload["text"] for payload in payloads(events, kind))
