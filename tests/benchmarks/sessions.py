"""Sessions beside the `eventsourcing` library, and under load.

python -m tests.benchmarks.sessions [log] [reopen] [streams] [served] [turn] [redaction]
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import psutil
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

import forge
from forge.protocol.events import new_id
from forge.protocol.session_policy import Policy
from forge.session.folder import SessionFolder
from forge.session.journal import Journal
from forge.session.redaction import Redactor
from forge.session.streams import Stream
from tests.project import BIN
from tests.sessions.agents import furnished, streamed

TEXT = "Some words of a model's reply, about as many as one delta holds. "
GROUP = 100
SCRIPT = """
from tests.mock_model import Answer, last_word, steps

def answer(body):
    word = [one for one in body["messages"] if one["role"] == "user"][-1]["content"]
    if word == "write":
        return steps(Answer(tools=[("shell_command", {"command": "echo x >> notes.txt"})]), "Done.")(body)
    return word if word == "instant" else Answer(word * 100, chunk=len(word), gap=SECONDS / 100)
"""


class Transcript(Aggregate):
    @event("Delta")
    def say(self, text):
        pass


@asynccontextmanager
async def running_turn(sessions, name):
    journal = Journal.take(SessionFolder(sessions, name), Redactor(), lambda: datetime.now(UTC), create=True)
    setup = {"workspace": "/", "provider": "default", "model": "mock", "pins": [], "policy": Policy().to_json()}
    journal.record("session.created", setup)
    journal.record("turn.started", {"input": "go", "fresh_context": False})
    await journal.flush()
    yield journal
    await journal.drain()
    journal.close()


async def append(journal, count, group):
    for _ in range(count // group):
        for _ in range(group):
            journal.record_delta("turn.output_delta", {"text": TEXT})
        await journal.flush()


def peer(folder, name):
    settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(folder / f"{name}.db")}
    application = Application(env=settings)
    with application.factory.datastore.transaction(commit=True) as cursor:
        cursor.execute("PRAGMA synchronous")
        assert cursor.fetchone()[0] == 2, "SQLite must sync in full"
    return application


def seconds_for(work, *arguments, **named):
    start = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - start


async def log_rates(folder, group, slices=20):
    """Events a second: appending for Forge, the peer and a bare write with a sync; then replaying for the first two."""
    name, transcript, count = new_id(), Transcript(), 25 if group == 1 else 10 * group
    application, spent = peer(folder, name), [0.0] * 3
    application.save(transcript)

    async def theirs():
        for _ in range(count // group):
            for _ in range(group):
                transcript.say(TEXT)
            application.save(transcript)

    async def bare():
        data = bytes(journal.durable.offset // journal.durable.seq * group)
        with open(folder / f"{name}.raw", "ab", buffering=0) as file:
            for _ in range(count // group):
                file.write(data)
                os.fsync(file.fileno())

    async with running_turn(folder, name) as journal:
        # In short turns, since a disk's speed drifts.
        for _ in range(slices):
            for number, work in enumerate((lambda: append(journal, count, group), theirs, bare)):
                start = time.perf_counter()
                await work()
                spent[number] += time.perf_counter() - start
    spent.append(seconds_for(journal.folder.replay, from_snapshot=False))
    spent.append(seconds_for(application.repository.get, transcript.id))
    application.close()
    return [count * slices / seconds for seconds in spent]


def log(folder, options):
    def show(what, ours, theirs):
        ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
        spread = f"{median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{what}: {median(ours):,.0f}/s against {median(theirs):,.0f}/s, {spread}")

    for group in (1, GROUP):
        rounds = [asyncio.run(log_rates(folder, group)) for _ in range(options.rounds)]
        ours, theirs, bare, *replays = zip(*rounds, strict=True)
        show(f"appends, a sync for each {group}", ours, theirs)
        show("  beside the bare disk", ours, bare)
    show("replay", *replays)


def reopen(folder, options):
    async def fill(client, name, count):
        async with running_turn(client.home.sessions, name) as journal:
            await append(journal, count, 1000)
            journal.record("turn.completed", {"output": "", "truncated": False})

    async def measure(root):
        async with forge.LocalForgeClient(root) as client:
            client.home.make_room()
            taken = {1000: [], options.events: []}
            for count in taken:
                await fill(client, f"s{count}", count)
            for _ in range(200):
                for count, times in taken.items():
                    start = time.perf_counter()
                    assert (await client.get_snapshot(f"s{count}")).seq == count + 3
                    times.append(time.perf_counter() - start)
            small, large = map(median, taken.values())
            print(f"reopen: {small * 1e3:.2f} ms and {large * 1e3:.2f} ms, {large / small:.2f}x")

    with workspace(folder, options) as place:
        asyncio.run(measure(place.root))


@contextmanager
def first_line_of(*command, cwd=None):
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def workspace(folder, options):
    (script := folder / "model.py").write_text(f"SECONDS = {options.seconds}{SCRIPT}")
    with first_line_of(sys.executable, "-m", "tests.mock_model", "--script", script) as url:
        yield furnished(folder / new_id(), url)


async def stream_all(client, count):
    """Each reply is made of its own Session's word."""
    sessions = [(await client.create_session()).session_id for _ in range(count)]
    spans, lags, descriptors = [], [], [0]

    async def one(session):
        started = await client.start_turn(session, session)
        events = []
        async for seen in client.turn_events(session, started.seq):
            events.append(seen)
            lags.append((datetime.now(UTC) - datetime.fromisoformat(seen.occurred_at)).total_seconds())
        assert events[-1].kind == "turn.completed", events[-1]
        assert [one.seq for one in events] == list(range(started.seq, started.seq + len(events)))
        assert streamed(events) == session * 100
        times = [one.occurred_at for one in events if one.kind == "turn.output_delta"]
        spans.append((times[0], times[-1]))

    async def watch():
        while True:
            descriptors.append(psutil.Process().num_fds())
            await asyncio.sleep(0.2)

    start, watching = time.perf_counter(), asyncio.create_task(watch())
    await asyncio.gather(*map(one, sessions))
    watching.cancel()
    together = max(sum(first <= moment <= last for first, last in spans) for moment, _ in spans)
    lags.sort()
    print(
        f"{count} Sessions, {together} streaming at once, no gap and no duplicate in {len(lags):,} events:"
        f" {time.perf_counter() - start:.1f} s; from an event to its reader {median(lags) * 1e3:.0f} ms,"
        f" 99% within {lags[len(lags) * 99 // 100] * 1e3:.0f} ms; {max(descriptors)} descriptors here"
    )


def streams(folder, options):
    async def measure(root):
        async with forge.LocalForgeClient(root) as client:
            await stream_all(client, options.sessions)

    with workspace(folder, options) as place:
        asyncio.run(measure(place.root))


def served(folder, options):
    async def measure(url):
        async with forge.RemoteForgeClient(url) as client:
            await stream_all(client, options.sessions)

    serve = (BIN / "forge", "serve", "--port", "0", "--json")
    with workspace(folder, options) as place, first_line_of(*serve, cwd=place.root) as line:
        asyncio.run(measure(json.loads(line)["url"]))


def turn(folder, options):
    async def measure(root):
        async with forge.LocalForgeClient(root) as client:
            taken = {"instant": [], "write": []}
            agents = {word: forge.ForgeAgent(client) for word in taken}
            for _ in range(5 * options.rounds):
                for word, times in taken.items():
                    start = time.perf_counter()
                    await agents[word].run(word)
                    times.append(time.perf_counter() - start)
            plain, writing = (median(times) * 1e3 for times in taken.values())
            print(f"a Turn: {plain:.0f} ms, and {writing:.0f} ms with a command that changes a file")

    with workspace(folder, options) as place:
        asyncio.run(measure(place.root))


def redaction(_, options):
    redactor = Redactor(new_id() for _ in range(10))
    source = "".join(path.read_text() for path in sorted(Path(forge.__file__).parent.rglob("*.py")))

    async def stream(text):
        live = Stream(redactor, len)
        live.add(text)
        live.close()

    for name, piece in {"source code": source, "near misses": "sk-a://eyJhf_AKIA-----BEGIN "}.items():
        text = (piece * (2**22 // len(piece) + 1))[: 2**22]
        whole = median(seconds_for(redactor.text, text) for _ in range(options.rounds))
        live = median(seconds_for(asyncio.run, stream(text)) for _ in range(options.rounds))
        print(f"redacting 4 MiB of {name}: {whole * 1e3:.0f} ms, and {live * 1e3:.0f} ms as a stream")


def main():
    parts = {part.__name__: part for part in (log, reopen, streams, served, turn, redaction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=20, help="how long each streamed reply takes")
    options = parser.parse_args()
    # The usual limit, which the server inherits.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts or parts:
            parts[name](Path(folder), options)
            print(f"  load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
