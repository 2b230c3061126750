"""A Forge Session whose loop runs in the controller, on its budget, and whose tools work only in a scratch folder."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from forge.environment import ForgeEnvironment
from forge.protocol.errors import Code, ForgeError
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
from forge_evolution.running.bench import Bench

WORKSPACE, OWN = "/forge-case/workspace", "/forge-case/session"
# Nobody is there to answer a question or to approve anything.
UNATTENDED_TOOLS = [tool.name for tool in (*workspace_tools(), *session_tools()) if tool.name != "request_user_input"]


class ConfinedSession:
    def __init__(self, bench: Bench, models: Models, provider: str, memory_mb: int) -> None:
        self._bench, self._models, self._provider = bench, models, provider
        hidden = tuple(map(str, (bench.root, *bench.private)))
        tools = ToolSettings(approvals="never", hidden=hidden, memory_mb=memory_mb)
        self._config = Config(providers={"default": models.config(provider)}, tools=tools)
        self.turn: dict[str, str] = {}
        """The ids of the last Session whose log was kept, and of its Turn."""

    async def run(
        self,
        task: str,
        folder: Path,
        grant: Grant,
        timeout: float,
        *,
        policy: dict[str, Any],
        instructions: str | None = None,
        skills: Mapping[str, Version] | None = None,
        logs: Path | None = None,
    ) -> Answer:
        """Without `logs`, nothing of the Session is kept."""
        with self._bench.scratch({}) as own:
            backend = _Metered(self._models, self._provider, grant, {str(folder): WORKSPACE, str(own): OWN})
            adapters = Adapters(
                chat=lambda name, config: Chat(name, config, backend),
                runtime=partial(self._runtime, folder),
                config=self._config,
                versions=skills or {},
                sessions=logs or own / "logs",
            )
            async with LocalForgeClient(folder, adapters) as client:
                agent = ForgeAgent(client, instructions=instructions, policy={**policy, "checkpoints": False})
                try:
                    async with deadline(timeout, lambda: grant.waiting):
                        return Answer(backend.steady((await agent.run(task)).output))
                except TimeoutError:
                    return Answer(error=f"timed out after {timeout:g} s")
                except ForgeError as error:
                    # Only running out of steps is the version's own doing.
                    if error.code is not Code.DEADLINE_EXCEEDED:
                        raise
                    return Answer(error=error.message)
                finally:
                    if logs and agent.session_id:
                        await self._put_away(client, agent.session_id)

    async def _put_away(self, client: LocalForgeClient, session_id: str) -> None:
        await client.close_session(session_id, reason="It worked for `forge evolve`, in a folder that is gone.")
        turn = (await client.get_snapshot(session_id)).turn
        self.turn = {"producer_session_id": session_id, "producer_turn_id": turn.turn_id} if turn else {}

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
