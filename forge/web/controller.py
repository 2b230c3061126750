"""The controller, reached as the separate program that it is. One process serves all of the page's requests."""

import asyncio
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.routing import Route

from forge.protocol.errors import Code, ForgeError
from forge.web.replies import answering, body_of

MAX_REPLY_BYTES = 128 << 20


class Program(NamedTuple):
    path: str
    environment: Mapping[str, str]


class ControllerLink:
    def __init__(self, root: Path, program: Program | ForgeError) -> None:
        """`program` may be the reason why there is none."""
        self._root, self._program = root, program
        self._numbers = count()
        self._starting = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._listening: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}

    def routes(self) -> list[Route]:
        async def ask(request: Request) -> object:
            changes = request.method == "POST"
            arguments = await body_of(request) if changes else dict(request.query_params)
            if isinstance(arguments, dict):
                arguments.pop("token", None)
            return await self.ask(request.path_params["name"], arguments, changes=changes)

        return [Route("/api/releases/{name}", answering(ask), methods=["GET", "POST"])]

    async def ask(self, name: str, arguments: object, *, changes: bool) -> object:
        if isinstance(self._program, ForgeError):
            raise self._program
        number = next(self._numbers)
        try:
            request = json.dumps({"id": number, "name": name, "arguments": arguments, "changes": changes})
        except RecursionError:
            raise ForgeError(Code.VALIDATION, "The request's body is nested too deeply.") from None
        await self.start()
        assert self._process and self._process.stdin
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        self._process.stdin.write(request.encode() + b"\n")
        if "error" in (reply := await answer):
            raise ForgeError.from_json(reply["error"])
        return reply["result"]

    async def close(self) -> None:
        """A promotion or a rollback under way is finished first."""
        if self._process and self._process.stdin and self._listening:
            self._process.stdin.close()
            await self._listening

    async def start(self) -> None:
        """Unless it is running. Calling it early lets it load while the browser does."""
        async with self._starting:
            if isinstance(self._program, Program) and (self._listening is None or self._listening.done()):
                try:
                    await self._spawn(self._program)
                except OSError as error:
                    message = f"Could not start the controller, {self._program.path}: {error.strerror}."
                    raise ForgeError(Code.WORKER_LOST, message, hint="Install it again.") from None

    async def _spawn(self, program: Program) -> None:
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            program.path,
            "--page",
            cwd=self._root,
            env=program.environment,
            stdin=pipe,
            stdout=pipe,
            limit=MAX_REPLY_BYTES,
            # Ctrl-C is for the server, and a signing key's passphrase must not be asked for at its terminal.
            start_new_session=True,
        )
        self._listening = asyncio.create_task(self._listen(self._process))

    async def _listen(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        while (line := await self._line(process.stdout)).endswith(b"\n"):
            # A wrapper around the controller may print lines of its own.
            with suppress(ValueError, LookupError, TypeError):
                self._settle((reply := json.loads(line))["id"], reply)
        message = f"The controller stopped, with the status {await process.wait()}."
        hint = "The server's terminal may say why. Check it with: forge doctor"
        lost = ForgeError(Code.WORKER_LOST, message, hint=hint, retryable=True)
        for number in list(self._waiting):
            self._settle(number, {"error": lost.to_json()})

    async def _line(self, replies: asyncio.StreamReader) -> bytes:
        """A reply past the limit fails its own request. Its rest comes as a line that answers none."""
        while True:
            try:
                return await replies.readuntil()
            except asyncio.IncompleteReadError:
                return b""
            except asyncio.LimitOverrunError as overrun:
                found = re.match(rb'\{"id": (\d+),', await replies.readexactly(overrun.consumed))
            if found and (number := int(found[1])) in self._waiting:
                message = f"This view is over {MAX_REPLY_BYTES >> 20} MiB, which is more than the page shows."
                error = ForgeError(Code.VALIDATION, message, hint="Narrow it, or read it on the command line.")
                self._settle(number, {"error": error.to_json()})

    def _settle(self, number: int, reply: dict[str, Any]) -> None:
        if not (answer := self._waiting.pop(number)).done():
            answer.set_result(reply)
