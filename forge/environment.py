"""The way in to the tools: says where they work and for which host, and puts a runtime together."""

import os
from dataclasses import KW_ONLY, dataclass

from forge.tools.ground import Ground
from forge.tools.runtime import LocalToolRuntime
from forge.tools.session import ToolSession
from forge.workspace.tool_settings import ToolSettings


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

    def runtime(self) -> LocalToolRuntime:
        ground = Ground(self.cwd, "off" if self.dangerously_disable_sandbox else self.sandbox_policy, self.settings)
        return LocalToolRuntime(ground, self.session)
