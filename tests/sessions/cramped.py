"""Runs Turns on a disk that has less and less missing. It mounts a small one, so it needs a mount namespace of its own.

unshare --map-root-user --mount python -m tests.sessions.cramped EMPTY_FOLDER STEP
"""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from forge import ForgeError, LocalForgeClient
from forge.protocol.events import new_id
from tests.mock_model import Answer, MockModel, steps
from tests.sessions.agents import calls, furnished


async def last_event(client, session, shown):
    started = await client.start_turn(session, "go")
    async for event in client.turn_events(session, started.seq):
        shown.append(event.hash)
    return event


async def main(disk, step, model):
    place = furnished(disk / "project", model.url)
    async with LocalForgeClient(place.root) as client:
        for pages in count(0, step):
            session, shown = (await client.create_session()).session_id, []
            writing = calls("Write", file_path=f"{pages}.txt", content=new_id())
            model.answer = steps(writing, Answer("Done. " * 12_000, chunk=9000))
            room = os.statvfs(disk)
            (disk / "filler").write_bytes(bytes((room.f_bavail - pages) * room.f_frsize))
            try:
                last = await last_event(client, session, shown)
                outcome = last.payload["error"]["code"] if last.kind == "turn.failed" else last.kind
            except ForgeError as error:
                outcome = error.code
            print(outcome)
            folder = client.home.folder(session)
            folder.verify()
            assert folder.log.path.read_bytes().endswith(b"\n")
            with suppress(ForgeError):
                await client.create_session()
            assert session in [one.session.session_id for one in await client.list_sessions()]

            (disk / "filler").unlink()
            model.answer = lambda _: "Yes."
            assert (await last_event(client, session, shown)).kind == "turn.completed"
            assert set(shown) <= {event.hash async for event in client.subscribe(session, follow=False)}
            if outcome == "turn.completed":
                assert not client.home.history().verify()
                return


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "cramped", sys.argv[1]], check=True)
    with MockModel() as mock:
        asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), mock))
