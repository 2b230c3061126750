"""Every ForgeClient that the contract suite holds to the protocol. To add one, add its row to CLIENTS."""

import asyncio
import json
import signal
from collections.abc import Callable
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from subprocess import PIPE
from typing import NamedTuple

from forge import ForgeClient, ForgeError, LocalForgeClient
from forge.cluster import ActorForgeClient, Node
from forge.protocol.events import CURRENT, parse_event
from forge.protocol.session_commands import MAX_COMMAND_BYTES, Receipt
from forge.protocol.session_state import Snapshot
from forge.session.remote import RemoteForgeClient
from tests.cluster.nodes import PASSPHRASE, worker
from tests.project import BIN
from tests.sessions.page_client import PageClient, in_a_tab
from tests.web.serving import Server

STATUSES = {"validation": 2, "conflict": 4, "unsupported_version": 3}
DECISIONS = {"approved": [], "approved_for_session": ["--for-session"], "denied": ["--deny"], "abort": ["--abort"]}


class Way(NamedTuple):
    connect: Callable[[], ForgeClient]
    """Called on the test's event loop."""
    restart: Callable[[], object] = lambda: None
    """Kills whatever serves the clients, and starts it again."""
    is_slow: bool = False
    """Whether each call costs a process, so that CI can afford only a sample of a long series."""


@contextmanager
def local(root):
    yield Way(lambda: LocalForgeClient(root))


@contextmanager
def remote(root):
    with Server(root) as server:
        yield Way(lambda: RemoteForgeClient(server.url), lambda: (server.stop(signal.SIGKILL), server.start()))


@contextmanager
def command_line(root):
    yield Way(lambda: CommandLineClient(root), is_slow=True)


@contextmanager
def actor(root):
    with ExitStack() as stack:

        def start():
            hosting = stack.enter_context(worker(root, "--workspace", root, "--slots", 0))
            return hosting, stack.enter_context(Node(hosting.address, passphrase=PASSPHRASE))

        def restart():
            nonlocal hosting, joined
            hosting.kill()
            hosting, joined = start()

        hosting, joined = start()
        yield Way(lambda: ActorForgeClient(joined), restart)


@contextmanager
def page(root):
    with Server(root) as server, in_a_tab(server.url) as evaluate:
        yield Way(lambda: PageClient(evaluate), lambda: (server.stop(signal.SIGKILL), server.start()))


CLIENTS = {"local": local, "remote": remote, "actor": actor, "cli": command_line, "page": page}


class CommandLineClient(ForgeClient):
    """Each call is a real `forge` process, spelt as a person would."""

    def __init__(self, root):
        self._root = root

    async def execute(self, command):
        if words := _spelt(command):
            seq = [] if command.expected_seq is None else ["--expected-seq", command.expected_seq]
            found = await self._json(*words, "--command-id", command.command_id, *seq)
        else:
            found = await self._json("session", "send", "-", given=command.to_bytes())
        found.pop("policy", None)
        return Receipt.model_validate(found)

    async def get_snapshot(self, session_id):
        return Snapshot.model_validate(await self._json("session", "show", session_id))

    async def list_sessions(self):
        return [Snapshot.model_validate(one) for one in (await self._json("session", "list"))["sessions"]]

    async def read_artifact(self, session_id, hash):
        return (await self._json("session", "artifact", session_id, hash))["text"].encode()

    async def subscribe(self, session_id, after_seq=0, *, follow=True):
        async with self._running("session", "events", session_id, "--after", after_seq, *["-f"] * follow) as process:
            async for line in process.stdout:
                yield parse_event(await _checked(process, line))
            assert await process.wait() == 0

    async def close(self):
        pass

    async def _json(self, *words, given=b""):
        async with self._running(*words) as process:
            out, err = await process.communicate(given)
            found = await _checked(process, out)
            assert process.returncode == 0, err
            return found

    @asynccontextmanager
    async def _running(self, *words):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "limit": MAX_COMMAND_BYTES}
        process = await asyncio.create_subprocess_exec(
            BIN / "forge", *map(str, words), "--json", cwd=self._root, **pipes
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            process.stdin.close()
            await process.communicate()


async def _checked(process, line):
    if "error" in (found := json.loads(line)):
        assert await process.wait() == STATUSES[found["error"]["code"]]
        raise ForgeError.from_json(found["error"])
    return found


def _spelt(command):
    """None for an envelope that only `forge session send` can carry."""
    session, given = command.session_id, command.payload
    settings = [f"--set={key}={json.dumps(value)}" for key, value in given.get("policy", {}).items()]

    def options(**names):
        present = {option: given[field] for option, field in names.items() if given.get(field)}
        return [f"--{option}" if value is True else f"--{option}={value}" for option, value in present.items()]

    if command.version != CURRENT:
        return None
    match command.kind:
        case "CreateSession":
            return ["session", "create", "--id", session, *settings, *options(instructions="instructions")]
        case "StartTurn":
            return ["run", given["input"], "--detach", "--session", session, *options(fresh="fresh_context")]
        case "CancelTurn":
            return ["session", "cancel", session, *options(turn="turn_id", reason="reason")]
        case "ResolveApproval":
            return ["session", "approve", session, given["request_id"], *DECISIONS[given["decision"]]]
        case "ProvideInput":
            answers = [f"--answer={name}={one}" for name, listed in given["answers"].items() for one in listed]
            return ["session", "answer", session, given["request_id"], *answers]
        case "UpdateSessionPolicy":
            return ["session", "policy", session, *settings]
        case "CloseSession":
            return ["session", "close", session, *options(reason="reason", cancel="cancel")]
        case "UndoChanges":
            return ["session", "undo", session, *options(turn="turn_id", call="call_id")]
    return None
