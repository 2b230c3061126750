"""Turns that outlive the terminal: a process of their own runs them, and ends when it has none left."""

import asyncio
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module

from forge.protocol.errors import Code, ForgeError
from forge.protocol.session_commands import MAX_COMMAND_BYTES, Command, Receipt
from forge.session import doorway
from forge.session.local import LocalForgeClient

_STARTS_WORK = ("StartTurn", "ResolveApproval", "ProvideInput")
_NEEDED_BY_A_TURN = (
    "forge.session.turn",
    "forge.workers.provider",
    "forge.environment",
    "forge.workspace.revisions",
    "httpx2",
)


class DetachedForgeClient(LocalForgeClient):
    """Closing it, or the death of this process, stops nothing."""

    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        super().__init__(root)
        self._host: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._starting, self._reading = asyncio.Lock(), asyncio.Lock()

    async def start_host(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Calling it early lets the host load while a person types."""
        if self._host is None or self._host[0].at_eof() or self._host[1].is_closing():
            self._hang_up()
            ours, theirs = socket.socketpair()
            with theirs:
                # -P, or a forge/ folder that an agent wrote into the workspace would be imported.
                argv = [sys.executable, "-P", "-m", __name__, str(self.home.root)]
                line, quiet = theirs.fileno(), subprocess.DEVNULL
                host = subprocess.Popen(argv, stdin=line, stdout=quiet, stderr=quiet, start_new_session=True)
            threading.Thread(target=host.wait, daemon=True).start()
            self._host = await asyncio.open_connection(sock=ours, limit=MAX_COMMAND_BYTES)
        return self._host

    async def execute(self, command: Command) -> Receipt:
        if command.kind not in _STARTS_WORK:
            return await super().execute(command)
        if receipt := await doorway.forward(self.home.folder(command.session_id), command):
            return receipt
        # An answer is read even if its caller has left, or it would be taken for the next command's.
        if receipt := doorway.read_reply(await asyncio.shield(self._exchange(command))):
            return receipt
        hint = "Send the command again with the same id."
        raise ForgeError(Code.WORKER_LOST, "The process that runs Turns ended unexpectedly.", hint=hint, retryable=True)

    async def close(self) -> None:
        self._hang_up()
        await super().close()

    async def _exchange(self, command: Command) -> bytes:
        """Many commands may be under way. The host answers in their order, and the lock is taken in that order."""
        async with self._starting:
            reader, writer = await self.start_host()
        writer.write(command.to_wire() + b"\n")
        async with self._reading:
            with suppress(OSError):
                return await reader.readline()
            writer.close()
            return b""

    def _hang_up(self) -> None:
        if self._host:
            self._host[1].close()
            self._host = None


async def _serve(root: str) -> None:
    for module in _NEEDED_BY_A_TURN:
        # Only for as long as nobody waits.
        if select.select([0], [], [], 0)[0]:
            break
        import_module(module)
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)), limit=MAX_COMMAND_BYTES)
    async with LocalForgeClient(root) as client:

        async def answer(line: bytes, earlier: asyncio.Task[None] | None) -> None:
            reply = await doorway.reply_to(line, client.execute)
            if earlier:
                await earlier
            writer.write(reply)

        last = None
        async with asyncio.TaskGroup() as answering:
            with suppress(OSError):
                while (line := await reader.readline()).endswith(b"\n"):
                    last = answering.create_task(answer(line, last))
        writer.close()
        await client.wait_idle()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
