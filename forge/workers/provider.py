"""A provider that is a user's Python function, run in sandboxed workers behind the Chat Completions format."""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash
from forge.protocol.provider import ProviderConfig
from forge.providers import proxy
from forge.providers.backend import Listener
from forge.providers.chat import Chat
from forge.providers.dialects import CHAT, Dialect, Request
from forge.providers.faults import Fault
from forge.providers.gateway import Gateway
from forge.sandbox import Profile, Sandbox, select
from forge.workers import provider_reply
from forge.workers.confinement import blotted, code_profile, granted, interpreter
from forge.workers.worker import Answer, Function, Worker
from forge.workspace.layout import Workspace
from forge.workspace.provider_code import provider_code
from forge.workspace.restore import materialize
from forge.workspace.sources import working_files


def open_chat(name: str, config: ProviderConfig, root: Path, sandbox_policy: str) -> Chat:
    """A Python provider's code is read now, so an edit during the conversation does not reach it."""
    if config.api != "python":
        return Chat(name, config)
    workspace = Workspace(root.resolve())
    code = provider_code(name, config, working_files(workspace))
    sandbox = select(os.environ.get("FORGE_SANDBOX") or sandbox_policy)
    private = (workspace.store_path.parent, workspace.cache_path)
    return Chat(name, config, PythonProvider(name, config, code, sandbox, workspace.root, private))


class PythonProvider:
    """Holds nothing until its first request. `keys` are other providers' variables, which it may not be given."""

    dialects: tuple[Dialect, ...] = (CHAT,)

    def __init__(
        self,
        name: str,
        config: ProviderConfig,
        code: Files,
        sandbox: Sandbox,
        root: Path,
        private: Sequence[Path],
        keys: Collection[str | None] = (),
    ) -> None:
        self._name, self._config, self._code, self._sandbox = name, config, code, sandbox
        self._hidden = (root, *private)
        instead = "Put the function's key in a variable of its own, and name that."
        self._variables = granted(config.env, keys, f"The provider '{name}': env", instead)
        proxy.addresses(config.hosts)
        file, _, function = (config.function or "").rpartition(":")
        self._function = Function(interpreter(root, config.python), file, function)
        # A variable's value may choose the model as well as unlock it.
        self.address = digest_of([content_hash(code), config.function, config.python, config.hosts, self._variables])
        self._room = asyncio.Semaphore(config.concurrency)
        self._opening = asyncio.Lock()
        self._held = AsyncExitStack()
        self._profile: Profile | None = None
        self._idle: list[Worker] = []

    async def close(self) -> None:
        self._profile, self._idle = None, []
        await self._held.aclose()

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        params = dict(request.body)
        asked = {key: params.pop(key, None) or [] for key in ("messages", "tools")}
        model = params.pop("model")
        async with self._room:
            worker = self._idle.pop() if self._idle else await self._worker()
            try:
                if unloadable := await worker.start():
                    raise self._fault(unloadable, "could not be loaded")
                started = time.perf_counter()
                (answer,) = await worker.call([[{"model": model, **asked, "params": params}]])
            except BaseException:
                # Nothing short of its end stops a function that is running.
                worker.close()
                raise
            finally:
                self._idle.append(worker)
        if answer.error:
            raise self._fault(answer, "failed")
        body = provider_reply.completion(answer.value, model or self._function.name, data)
        return json.dumps(body).encode(), time.perf_counter() - started

    def failure(self, fault: Fault, attempts: int) -> ForgeError:
        return fault.error(self._name, self._config.function or "", blotted(fault.said, self._variables), attempts)

    async def _worker(self) -> Worker:
        async with self._opening:
            self._profile = self._profile or await self._confine()
        worker = Worker(self._sandbox, self._profile, self._function, self._config.timeout)
        self._held.callback(worker.close)
        return worker

    async def _confine(self) -> Profile:
        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="forge-"))).resolve()
        materialize(folder, self._code)
        profile = code_profile(folder, self._function.python, self._hidden, self._config.memory_mb)
        if not self._config.hosts:
            return replace(profile, env=self._variables)
        gateway = await self._held.enter_async_context(Gateway(None, None, self._config.hosts))
        proxies = {name: value for name, value in gateway.grant().env.items() if name.upper().endswith("_PROXY")}
        return replace(profile, env=self._variables | proxies, ports=(gateway.port,))

    def _fault(self, answer: Answer, what: str) -> Fault:
        """Never retried, since only the function knows whether that is safe."""
        said = answer.error or ""
        if not answer.lost:
            hint = "Correct the function. It can use only the files, env and hosts that its table names."
            return Fault("function", what, hint, said, billed=True)
        if said.startswith("timed out"):
            hint = "Raise the provider's timeout or lower its concurrency."
            return Fault("timeout", "was stopped", hint, said, billed=True, code=Code.DEADLINE_EXCEEDED)
        hint = "Check that the function does not exit, and that it fits in the provider's memory_mb."
        return Fault("lost", "lost its worker", hint, said, billed=True, code=Code.WORKER_LOST)
