"""What the verbs of `forge session` have in common: their last options, and a client."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from forge.cli.connection import ExpectedSeq, Server, connect, find_session
from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge.protocol.errors import Code, ForgeError
from forge.protocol.session_commands import Receipt
from forge.protocol.session_state import Snapshot
from forge.session.client import ForgeClient

app = new_app("Watch and steer agents' Sessions. An id may be given by its start.")

CHANGING = ("command_id", "expected_seq")
_OPTIONS = {
    "command_id": (CommandId, None),
    "expected_seq": (ExpectedSeq, None),
    "server": (Server, None),
    "json": (Json, False),
}

type Work = Callable[..., Coroutine[Any, Any, int | None]]


class Given(NamedTuple):
    client: ForgeClient
    json: bool
    command_id: str | None = None
    expected_seq: int | None = None

    async def find(self, named: str | None, *fits: Callable[[Snapshot], object]) -> Snapshot:
        return await find_session(self.client, named, *fits, command_id=self.command_id)

    def report(self, receipt: Receipt, text: str, *, goes_on: bool = False) -> None:
        if self.json:
            emit(receipt.to_json())
        else:
            say(text)
            show_next(f"forge session attach {receipt.session_id}" if goes_on else None)


def verb(*options: str) -> Callable[[Work], None]:
    """The function takes a `Given` first. Its command has these options after its own, then --server and --json."""

    def register(work: Work) -> None:
        async def connected(server: str | None, **named: Any) -> int | None:
            async with await connect(server) as client:
                given = Given(client, **{name: named.pop(name) for name in (*options, "json")})
                return await work(given, **named)

        def run(**named: Any) -> int | None:
            with suppress(KeyboardInterrupt):
                return asyncio.run(connected(**named))
            hint = "`forge session show` says where the Session stands."
            raise ForgeError(Code.CANCELLED, "Interrupted.", hint=hint)

        _, *own = inspect.signature(work).parameters.values()
        common = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
            for name, (kind, default) in _OPTIONS.items()
            if name in options or name not in CHANGING
        ]
        run.__dict__["__signature__"] = inspect.Signature([*own, *common])
        app.command(work.__name__.removesuffix("_"), help=work.__doc__)(run)

    return register
