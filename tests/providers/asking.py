import asyncio
import itertools

import pytest

from forge.protocol.errors import ForgeError


def ask(models, text="say yes", *, side="baseline", repeat=0, **more):
    return models.complete("default", [{"role": "user", "content": text}], side=side, repeat=repeat, **more)


async def ask_once(models, *args, **more):
    async with models:
        return await ask(models, *args, **more)


async def ask_many(models, count):
    """Each reply or error, for `count` different requests made at once."""
    async with models:
        return await asyncio.gather(*(ask(models, f"say {n}") for n in range(count)), return_exceptions=True)


async def error_of(models, *args, **more):
    with pytest.raises(ForgeError) as caught:
        await ask_once(models, *args, **more)
    return caught.value


def in_turn(*answers):
    """Gives these answers in order, and then the last one for ever."""
    queue = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda _: next(queue)


def sampling():
    """A model that never says the same thing twice."""
    numbers = itertools.count()
    return lambda _: f"sample-{next(numbers)}"
