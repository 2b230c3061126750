"""The way in to the tools: says where they work and for which host, and puts a runtime together."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from forge.protocol.errors import Code, ForgeError, suggest
from forge.tools.catalogue import session_tools
from forge.tools.ground import Ground
from forge.tools.runtime import LocalToolRuntime
from forge.tools.session import ToolSession
from forge.workspace.tool_settings import ToolSettings
lazy from forge.workers.extensions import add_extensions
lazy from forge.workers.tool_client import ToolWorker, WorkerClient


@dataclass(frozen=True)
class ForgeEnvironment:
    cwd: str | os.PathLike[str] = "."
    """The folder that tools may change, and the base of relative paths."""
    _: KW_ONLY
    sandbox_policy: str | None = None
    dangerously_disable_sandbox: bool = False
    session: ToolSession | None = None
    settings: ToolSettings | None = None
    """In place of the workspace's `[tools]` table."""

    def runtime(self, worker: Literal["isolated", "shared"] | ToolWorker | None = None) -> LocalToolRuntime:
        """With `worker`, the shell and file tools run in a child process: its own, or one for the whole workspace."""
        ground = Ground(self.cwd, "off" if self.dangerously_disable_sandbox else self.sandbox_policy, self.settings)
        if (worker := worker or _configured(ground.settings)) is None:
            runtime = LocalToolRuntime(ground, self.session)
        else:
            client = WorkerClient(_worker(worker, ground), ground)
            runtime = LocalToolRuntime(ground, self.session, [*client.tools(), *session_tools()])
            runtime.closing.callback(client.close)
        if ground.settings.python or ground.settings.mcp:
            add_extensions(runtime)
        return runtime


def _configured(settings: ToolSettings) -> Literal["isolated", "shared"] | None:
    return "shared" if settings.shared_tool_worker else "isolated" if settings.isolated_tool_worker else None


def _worker(named: str | ToolWorker, ground: Ground) -> ToolWorker:
    if not isinstance(named, str):
        return named
    if named not in ("isolated", "shared"):
        raise ForgeError(Code.VALIDATION, f"There is no worker '{named}'.", hint=suggest(named, ("isolated", "shared")))
    return ToolWorker.shared(ground) if named == "shared" else ToolWorker()
