"""A node's part in evaluations. Each runs in a process of the controller's own program, which Forge never imports."""

import asyncio
import json
import os
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

VERB = "--evaluator"
EXIT_SECONDS = 10


class EvaluatorActor:
    def __init__(self, controller: str, slots: int, allowed: Sequence[str], keys: Collection[str]) -> None:
        """`allowed` is what a suite may ask of this machine. `keys` are variables that an evaluation has no use for."""
        self.facts: dict[str, Any] = {"slots": slots}
        self._argv = [controller, VERB, json.dumps({"slots": slots, "allowed": list(allowed)})]
        self._withheld = {*keys, "PYTHONPATH", "PYTHONHOME"}

    async def converse(self, connection: socket.socket) -> None:
        env = {name: value for name, value in os.environ.items() if name not in self._withheld}
        # It ends when the conversation does, also if this process is killed.
        process = await asyncio.create_subprocess_exec(
            *self._argv, stdin=connection.fileno(), env=env, start_new_session=True
        )
        try:
            await process.wait()
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            try:
                await asyncio.wait_for(process.wait(), EXIT_SECONDS)
            except TimeoutError:
                process.kill()
                await process.wait()
