"""Blocking work that a cancellation must not abandon half done."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress


async def to_the_end[Value](work: asyncio.Future[Value]) -> Value:
    """A cancellation is raised only once `work` is over."""
    try:
        return await asyncio.shield(work)
    finally:
        while not work.done():
            with suppress(asyncio.CancelledError, Exception):
                await asyncio.shield(work)


async def in_thread[Value](work: Callable[[], Value], pool: Executor | None = None) -> Value:
    return await to_the_end(asyncio.get_running_loop().run_in_executor(pool, work))
