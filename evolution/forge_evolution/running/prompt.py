"""The prompt runner: the template is rendered in a sandbox, and the controller calls the model."""

from collections.abc import Sequence
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.providers import Models
from forge.workers.worker import PACKAGE, Answer, Function, Worker
from forge_evolution.judge import Judge
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import Job
from forge_evolution.running.runner import Output


class PromptRunner:
    def __init__(self, bench: Bench, job: Job, models: Models, side: str, provider: str) -> None:
        files = {**job.judge.runner_files, **job.files(side)}
        self._tools = job.judge.tools(job.files(side))
        self._renderer = renderer(bench, job.judge, files, job.prompts.get(side))
        self._models, self._provider, self._side = models, provider, side
        self.lanes = models.config(models.config(provider).record or provider).concurrency

    async def prepare(self, inputs: Sequence[dict[str, Any]]) -> list[Answer]:
        return await self._renderer.call([[values] for values in inputs])

    async def run(self, prepared: Any, repeat: int) -> Output:
        reply = await self._models.complete(self._provider, prepared, side=self._side, repeat=repeat, tools=self._tools)
        return Output(reply.text, None, reply.seconds, (reply,))


def renderer(bench: Bench, judge: Judge, files: Files, path: str | None = None) -> Worker:
    if (path := path or judge.prompt_file(files)) is None:
        raise ForgeError(
            Code.VALIDATION,
            f"The target '{judge.name}' has {len(files)} files, and {judge.suite_file} names none as the prompt.",
            hint=f'Add it under [runner], such as prompt = "{min(files)}".',
        )
    python = bench.interpreter(None)
    function = Function(python, str(PACKAGE / "workspace" / "prompts.py"), "load", [path])
    return bench.worker(bench.profile(bench.folder(files), python), function)
