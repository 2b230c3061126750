"""A process that runs a Session's Turn, prints each event that it is shown, and is killed at a given moment.

python -m tests.sessions.doomed FOLDER SESSION MOMENT
"""

import asyncio
import os
import signal
import sys
from contextlib import aclosing
from datetime import UTC, datetime
from itertools import count

from forge import Adapters, LocalForgeClient


async def attended(client, session, started_seq):
    """A Turn's events, with a person who agrees to everything."""
    async with aclosing(client.turn_events(session, started_seq)) as events:
        async for event in events:
            yield event
            if event.kind in ("tool.approval_required", "turn.input_requested"):
                pending = (await client.get_snapshot(session)).turn.pending
                if pending and pending.request_id == event.event_id and pending.kind == "approval":
                    await client.resolve_approval(session, event.event_id, "approved")
                elif pending and pending.request_id == event.event_id:
                    await client.provide_input(session, event.event_id, {"colour": "red"})


async def main(root, session, moment):
    """`moment` is `seen:KIND`, `seen:SEQ`, or `clock:N`, which is while an event or a revision is being made."""
    readings = count(1)

    def reach(*moments):
        if moment in moments:
            os.kill(os.getpid(), signal.SIGKILL)

    def clock():
        reach(f"clock:{next(readings)}")
        return datetime.now(UTC)

    async with LocalForgeClient(root, Adapters(clock=clock)) as client:
        started = await client.start_turn(session, "go", "the command")
        async for event in attended(client, session, started.seq):
            print(event.hash, flush=True)
            reach(f"seen:{event.kind}", f"seen:{event.seq}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
