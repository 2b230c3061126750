"""The sandbox of a Python tool or an MCP server: the tools' own, and whatever more its table grants.

An agent that could choose the code which runs there would have those grants itself, so such code must be out of reach.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.sandbox.profile import Access, Profile
from forge.tools.ground import Ground
from forge.tools.protection import reserved
from forge.workers.confinement import granted
from forge.workspace.config import CONFIG_FILE
from forge.workspace.tool_settings import Extension

_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")


class Grants:
    def __init__(self, ground: Ground, place: str, table: Extension, *, read_only: bool = False) -> None:
        self.ground, self.place = ground, f"{CONFIG_FILE}, [tools.{place}]"
        settings, tools = ground.settings, ground.boundary
        tables = (*settings.python.values(), *settings.mcp.values())
        # An agent also writes through other extensions.
        self._reach = tools.widened((), self._real(path for other in tables for path in other.writable), False)
        for path in (*table.readable, *table.writable):
            self._reach.refuse_links(self.path(path))
        readable, writable = self._real(table.readable), self._real(table.writable)
        own = replace(tools, writable=()) if read_only else tools
        self._boundary = own.widened(readable, writable, table.network)
        self._keys = [provider.key_variable for provider in ground.config.providers.values()]
        self._env = self.variables(table.env)
        self.secrets = dict(self._env)
        """Blotted out of whatever it answers."""
        self.guarded = not table.trust_workspace and bool(
            any(tools.access(path) is Access.HIDDEN for path in readable)
            or any(tools.access(path) is not Access.WRITE for path in writable)
            or set(table.env) - set(settings.env)
            or table.network > tools.network
        )
        """Whether it may do more than an agent's own commands may, and so must run no code of an agent's."""

    def variables(self, names: Sequence[str]) -> dict[str, str]:
        return granted(names, self._keys, self.place, "Give it a key of its own, in another variable.")

    def path(self, spelled: str) -> Path:
        return self.ground.project.root / os.path.expanduser(spelled)

    def is_writable(self, path: Path) -> bool:
        return self._reach.access(os.path.realpath(path)) is Access.WRITE

    def protect(self, code: Path) -> None:
        """Its folder counts too, because programs load what lies beside them."""
        if not self.guarded:
            return
        real = Path(os.path.realpath(code))
        for path in (real,) if real.is_dir() else (real, real.parent, code.parent):
            if self.is_writable(path):
                raise self.exposed(path, "Move the code to .pulsing/tools/ or out of the workspace")
        self._reach.refuse_links(code)

    def exposed(self, path: Path, cure: str) -> ForgeError:
        return ForgeError(
            Code.VALIDATION,
            f"{self.place}: an agent that changes {path} could run its own code with this table's grants.",
            hint=f"{cure}. To accept that risk instead, add trust_workspace = true.",
        )

    def profile(self, cwd: str | None = None, programs: Iterable[Path] = ()) -> Profile:
        real = {path: os.path.realpath(path) for path in programs}
        boundary = self._boundary.widened(real.values(), (), False)
        profile = boundary.profile(cwd or boundary.root)
        env = {**profile.env, **self._env}
        if self.guarded:
            folders = [folder for folder in env["PATH"].split(os.pathsep) if self._is_fixed(folder)]
            env = {name: value for name, value in env.items() if name not in _ENVIRONMENTS or self._is_fixed(value)}
            env["PATH"] = os.pathsep.join(folders) or os.defpath
        # As they are spelled, so that the links on the way to them exist in the sandbox too.
        spelled = [path for path in real if boundary.access(real[path]) is Access.READ]
        return replace(profile, readable=(*profile.readable, *spelled), env=env)

    @contextmanager
    def reservations(self) -> Iterator[None]:
        with ExitStack() as held:
            for path in self._boundary.reservations():
                held.enter_context(reserved(path))
            yield

    def _is_fixed(self, folder: str) -> bool:
        try:
            self._reach.refuse_links(Path(folder))
        except ForgeError:
            return False
        return os.path.isabs(folder) and not self.is_writable(Path(folder))

    def _real(self, paths: Iterable[str]) -> list[str]:
        return [os.path.realpath(self.path(path)) for path in paths]
