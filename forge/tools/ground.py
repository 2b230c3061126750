"""Where tools work: one folder, the settings that apply there, and the sandbox that enforces them."""

import os
import threading
from pathlib import Path

from forge.protocol.errors import Code, ForgeError, suggest
from forge.sandbox import Sandbox, select
from forge.sandbox.unconfined import Unconfined
from forge.tools.boundary import Boundary
from forge.workspace.config import Config
from forge.workspace.layout import Workspace
from forge.workspace.tool_settings import ToolSettings

_POLICIES = ("auto", "bwrap", "restricted", "seatbelt", "off")


class Ground:
    def __init__(
        self, cwd: str | os.PathLike[str] = ".", sandbox_policy: str | None = None, settings: ToolSettings | None = None
    ) -> None:
        """Left out, `sandbox_policy` and `settings` come from the Forge workspace around `cwd`, if there is one."""
        folder = Path(cwd).resolve()
        if not folder.is_dir():
            raise ForgeError(Code.VALIDATION, f"{cwd} is not a folder.", hint="Name the folder that tools work in.")
        found = Workspace.find(folder)
        config = found.config() if found else Config()
        self.project = found or Workspace(folder)
        self.config = config.model_copy(update={"tools": settings}) if settings else config
        self.settings = self.config.tools
        self.boundary = Boundary.of(folder, self.project, self.config)
        self.sandbox_policy = sandbox_policy or os.environ.get("FORGE_SANDBOX") or config.sandbox
        # Only the host's own code can turn the sandbox off, never a file or a variable.
        known = _POLICIES if sandbox_policy else _POLICIES[:-1]
        if self.sandbox_policy not in known:
            message = f"There is no sandbox '{self.sandbox_policy}'."
            raise ForgeError(Code.VALIDATION, message, hint=suggest(self.sandbox_policy, known))
        self._choosing = threading.Lock()
        self._sandbox: Sandbox | None = None

    def sandbox(self) -> Sandbox:
        with self._choosing:
            if self._sandbox is None:
                self._sandbox = Unconfined() if self.sandbox_policy == "off" else select(self.sandbox_policy)
            return self._sandbox
