"""Applies a `routing` target: each case goes to the runner of the provider that the version picks for it."""

from collections.abc import Mapping, Sequence
from typing import Any

from forge.workers.worker import Answer
from forge.workspace.routing import Routing
from forge_evolution.running.runner import Output, Runner


class RoutedRunner:
    def __init__(self, routing: Routing, runners: Mapping[str, Runner]) -> None:
        self._routing, self._runners = routing, runners
        self.lanes = max(runner.lanes for runner in runners.values())

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        # The runners differ only in their provider, which preparing does not use.
        answers = await self._runners[self._routing.default].prepare(inputs)
        return [
            answer._replace(value=(self._routing.provider(values), answer.value))
            for values, answer in zip(inputs, answers, strict=True)
        ]

    async def run(self, prepared: Any, repeat: int) -> Output:
        provider, value = prepared
        return (await self._runners[provider].run(value, repeat))._replace(route=provider)
