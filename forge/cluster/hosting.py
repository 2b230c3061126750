"""What `forge worker` and `forge app up` share: a node that runs until it is told to stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from forge.cluster import settings
from forge.cluster.node import Node


def run_node[Started](
    listen: str | None,
    join: Sequence[str],
    actors: Callable[[Node], AbstractAsyncContextManager[Started]],
    announce: Callable[[Node, Started], None],
) -> None:
    """Once it has been announced, SIGINT and SIGTERM are a clean stop."""

    async def run(node: Node) -> None:
        async with actors(node) as started:
            watching = asyncio.create_task(node.watch())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, watching.cancel)
            announce(node, started)
            await asyncio.wait([watching])
            if not watching.cancelled():
                raise watching.result()

    with Node(join, listen=listen) as node:
        # Now no command can inherit it, even one that a workspace's `env` would give it to.
        del os.environ[settings.PASSPHRASE]
        asyncio.run(run(node))
