"""The workspace around some Sessions: where they are stored, and what they get their model and tools from."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.session.folder import SessionFolder
from forge.session.redaction import Redactor, environment_secrets
from forge.workspace import git
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.controller import find_controller
from forge.workspace.layout import Workspace
lazy from forge.environment import ForgeEnvironment
lazy from forge.providers.chat import Chat
lazy from forge.session.pins import Version
lazy from forge.session.proposing import ProposeCandidate
lazy from forge.store.repository import Store
lazy from forge.tools.executor import ToolExecutor
lazy from forge.tools.runtime import LocalToolRuntime
lazy from forge.workers.provider import open_chat
lazy from forge.workspace import revisions
lazy from forge.workspace.tool_settings import ToolSettings

# A dataclass evaluates its annotations, which would load these modules for every command. An alias is left alone.
type _Tools = Sequence[ToolExecutor[Any]]
type _ChatMaker = Callable[[str, ProviderConfig], Chat]
type _RuntimeMaker = Callable[[ToolSettings], LocalToolRuntime]
type _Versions = Mapping[str, Version]


@dataclass(kw_only=True)
class Adapters:
    """What a program that hosts Sessions may supply in place of the workspace's own."""

    tools: _Tools = ()
    """Offered beside Forge's. They run in this process."""
    chat: _ChatMaker | None = None
    """Called for each Turn, which closes what it returns."""
    runtime: _RuntimeMaker | None = None
    """Likewise, on a thread."""
    config: Config | None = None
    versions: _Versions | None = None
    """By target, in place of the active ones."""
    sessions: Path | None = None
    """The folder of the logs. Tools must not be able to reach it."""
    clock: Callable[[], datetime] = field(default=lambda: datetime.now(UTC))


class Home:
    def __init__(self, root: str | os.PathLike[str], adapters: Adapters) -> None:
        start = Path(root).resolve()
        if not start.is_dir():
            raise ForgeError(Code.VALIDATION, f"{root} is not a folder.", hint="Name the workspace's folder.")
        self.adapters = adapters
        self.workspace = (None if adapters.config else Workspace.find(start)) or Workspace(start)
        self.root = self.workspace.root
        self.sessions = adapters.sessions or self.workspace.store_path / _lane(self.root)
        self.saving = ThreadPoolExecutor(1, "forge-revisions")
        """Work on revisions takes turns anyway, and must not fill the event loop's few threads while it waits."""
        self._history: revisions.Workspace | None = None
        self._opening = threading.Lock()

    def folder(self, session_id: str) -> SessionFolder:
        return SessionFolder(self.sessions, session_id)

    def make_room(self) -> None:
        if self.adapters.sessions is None and not self.sessions.exists():
            Store.create(self.workspace.store_path)

    def config(self) -> Config:
        return self.adapters.config or (self.workspace.config() if (self.root / CONFIG_FILE).exists() else Config())

    @cached_property
    def identity(self) -> str:
        return self.workspace.identity()

    @property
    def skills(self) -> Path:
        """Beside the store, which tools cannot see, in a folder that they cannot change."""
        beside = self.adapters.sessions or self.workspace.store_path
        return beside.with_name(f"{beside.name}-skills")

    def redactor(self) -> Redactor:
        """A broken configuration must not stop anyone from cancelling a Turn."""
        try:
            config = self.config()
        except ForgeError:
            config = Config()
        named = [name for provider in config.providers.values() for name in provider.variables]
        named += [server.token_env for server in config.tools.mcp.values() if server.token_env]
        return Redactor(environment_secrets(os.environ, named))

    def history(self) -> revisions.Workspace:
        with self._opening:
            self._history = self._history or revisions.Workspace(self.root, watch=True, clock=self.adapters.clock)
            return self._history

    def chat(self, name: str, provider: ProviderConfig) -> Chat:
        if self.adapters.chat:
            return self.adapters.chat(name, provider)
        return open_chat(name, provider, self.root, self.config().sandbox)

    def runtime(self, approvals: str | None, *, with_skills: bool) -> LocalToolRuntime:
        settings = self.config().tools
        readable = (*settings.readable, str(self.skills)) if with_skills else settings.readable
        settings = settings.model_copy(update={"approvals": approvals or settings.approvals, "readable": readable})
        own = self.adapters.runtime
        runtime = own(settings) if own else ForgeEnvironment(self.root, settings=settings).runtime()
        if (targets := self.config().targets) and (controller := find_controller()):
            runtime.register(ProposeCandidate(controller, self.root, targets))
        for tool in self.adapters.tools:
            runtime.register(tool)
        return runtime

    def close(self) -> None:
        self.saving.shutdown(wait=False)
        with self._opening:
            if self._history:
                self._history.close()
                self._history = None


def _lane(root: Path) -> str:
    """The worktrees of a repository share a store, and a Session must never run in another's files."""
    own, _, common = git.answer(root, "rev-parse", "--absolute-git-dir", "--git-common-dir").partition("\n")
    is_main = not own or Path(own).resolve() == (root / common).resolve()
    return "sessions" if is_main else f"sessions-{digest(os.fsencode(Path(own).name))[:16]}"
