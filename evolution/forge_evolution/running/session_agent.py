"""Forge's own agent as a runner. Its loop runs in the controller, and its tools only inside the case's workspace."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from forge.environment import ForgeEnvironment
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import Files
from forge.providers import Models
from forge.providers.backend import Listener
from forge.providers.chat import Chat
from forge.providers.dialects import CHAT, MESSAGES, Dialect, Request
from forge.providers.faults import Fault
from forge.providers.grant import Grant
from forge.providers.peer import Refusal
from forge.providers.reply import failure
from forge.sandbox.profile import Access
from forge.session.agent import ForgeAgent
from forge.session.home import Adapters
from forge.session.local import LocalForgeClient
from forge.session.pins import Version
from forge.tools.catalogue import session_tools, workspace_tools
from forge.tools.runtime import LocalToolRuntime
from forge.workers.worker import Answer, deadline
from forge.workspace.config import Config
from forge.workspace.tool_settings import ToolSettings
from forge_evolution.cases.problems import mistake, quoted
from forge_evolution.judge import Judge
from forge_evolution.running.bench import Bench
from forge_evolution.running.prompt import renderer

WORKSPACE, OWN = "/forge-case/workspace", "/forge-case/session"


class SessionAgent:
    def __init__(self, bench: Bench, judge: Judge, files: Files, models: Models, provider: str) -> None:
        self._bench, self._judge, self._files, self._models, self._provider = bench, judge, files, models, provider
        self._settings = settings = judge.suite.runner
        # Nobody is there to answer a question or to approve anything.
        known = [tool.name for tool in (*workspace_tools(), *session_tools()) if tool.name != "request_user_input"]
        if unknown := [name for name in settings.allowed_tools if name not in known]:
            what = f"runner.allowed_tools: there is no tool {quoted(unknown[0])}."
            raise mistake(judge.suite_file, what, suggest(unknown[0], known))
        self._policy = {"tools": settings.allowed_tools or known, "max_steps": settings.steps, "checkpoints": False}
        config = models.config(provider)
        if config.api == "replay":
            what = f"the provider '{provider}' replays a recording, so it cannot run Forge's agent."
            raise mistake(judge.suite_file, what, 'Use one with api = "openai", "anthropic" or "python".')
        hidden = tuple(map(str, (bench.root, *bench.private)))
        tools = ToolSettings(approvals="never", hidden=hidden, memory_mb=settings.memory_mb)
        self._config = Config(providers={"default": config}, tools=tools)
        self._instructions: Answer | None = None

    async def admit(self) -> Answer:
        self._instructions = self._instructions or await self._read_instructions()
        return self._instructions

    async def work(self, task: str, folder: Path, grant: Grant) -> Answer:
        instructions, timeout = (await self.admit()).value, self._settings.timeout
        with self._bench.scratch({}) as own:
            backend = _Metered(self._models, self._provider, grant, {str(folder): WORKSPACE, str(own): OWN})
            skills = {self._judge.name: Version("skill", self._files)} if self._judge.target.kind == "skill" else {}
            adapters = Adapters(
                chat=lambda name, config: Chat(name, config, backend),
                runtime=partial(self._runtime, folder),
                config=self._config,
                versions=skills,
                sessions=own / "logs",
            )
            try:
                async with LocalForgeClient(folder, adapters) as client, deadline(timeout, lambda: grant.waiting):
                    result = await ForgeAgent(client, instructions=instructions, policy=self._policy).run(task)
            except TimeoutError:
                return Answer(error=f"timed out after {timeout:g} s")
            except ForgeError as error:
                # Only running out of steps is the version's own doing.
                if error.code is not Code.DEADLINE_EXCEEDED:
                    raise
                return Answer(error=error.message)
        return Answer(backend.steady(result.output))

    async def _read_instructions(self) -> Answer:
        kind = self._judge.target.kind
        if kind == "skill" and not any(path.rpartition("/")[2].casefold() == "skill.md" for path in self._files):
            return Answer(error="It has no SKILL.md, so the agent would never hear of it.", invalid=True)
        if kind != "prompt":
            return Answer()
        # A Session would render it in this process, and a Candidate's template runs only in a sandbox.
        (answer,) = await renderer(self._bench, self._judge, self._files).call([[{}]])
        messages = answer.value or ()
        if answer.error or not all(m["role"] in ("system", "user") and isinstance(m["content"], str) for m in messages):
            return Answer(error=f"Instructions are text with no variables. {answer.error or ''}", invalid=True)
        return Answer("\n\n".join(message["content"] for message in messages))

    def _runtime(self, folder: Path, settings: ToolSettings) -> LocalToolRuntime:
        runtime = ForgeEnvironment(folder, sandbox_policy=self._bench.sandbox.name, settings=settings).runtime()
        # Tools may read the whole checkout around them, which would take in the other cases and the checks.
        access = runtime.ground.boundary.access
        if access(str(folder.parent)) is not Access.HIDDEN or access(str(folder)) is not Access.WRITE:
            runtime.close()
            message = f"The temporary folder {folder.parent} lies in a repository or a workspace."
            raise ForgeError(Code.SANDBOX_VIOLATION, message, hint="Set TMPDIR to a folder outside any.")
        return runtime


class _Metered:
    """Takes a Session's requests through the evaluation's cache and budget.

    The model is shown fixed names for the scratch folders. With the real ones, no request would ever be made twice,
    so no reply could be reused, and no expected tool call could name a path.
    """

    address = ""
    dialects: tuple[Dialect, ...] = (CHAT, MESSAGES)

    def __init__(self, models: Models, provider: str, grant: Grant, names: Mapping[str, str]) -> None:
        self._models, self._provider, self._grant, self._names = models, provider, grant, names

    def steady(self, text: str) -> str:
        for real, shown in self._names.items():
            text = text.replace(real, shown)
        return text

    async def post(self, request: Request, data: bytes, on_text: Listener | None = None) -> tuple[bytes, float]:
        body = json.loads(self.steady(json.dumps(request.body, ensure_ascii=False)).encode(errors="replace"))
        try:
            answer = json.dumps(await self._grant.ask(self._models, self._provider, replace(request, body=body)))
        except Refusal as refusal:
            # This ends the Turn. If the provider or the budget is the cause, the grant raises that afterwards.
            raise ForgeError(Code.DEADLINE_EXCEEDED, str(refusal)) from None
        for real, shown in self._names.items():
            answer = answer.replace(shown, real)
        return answer.encode(), 0.0

    def failure(self, fault: Fault, attempts: int) -> ForgeError:
        return failure(f"The provider '{self._provider}' gave a reply that an agent cannot use.", fault.hint)

    async def close(self) -> None:
        return None
