"""The one answer to what a tool may touch. File tools ask it about each path, and commands get it as a sandbox."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Capability
from forge.sandbox.profile import LINUX_SYSTEM, Access, Profile
from forge.tools import toolchain
from forge.tools.protection import RESERVED, protected
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.layout import Workspace
from forge.workspace.tool_settings import ToolSettings

_QUIET_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "COLORTERM": "", "LC_ALL": "C.UTF-8"}
_PERSONAL = ("HOME", "SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy")
_NO_PAGER = dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Boundary:
    """Every path is absolute, with its links resolved once: a link made later changes nothing."""

    root: str
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    read_only: tuple[str, ...]
    """With `hidden`, these win over any grant, however specific."""
    hidden: tuple[str, ...]
    network: bool
    settings: ToolSettings
    at_home: bool = False
    """For a command outside the sandbox, which needs the user's own settings and agent to be of any use."""

    @classmethod
    def of(cls, cwd: Path, project: Workspace, config: Config) -> Boundary:
        settings, home = config.tools, Path.home().resolve()
        if home.is_relative_to(cwd):
            raise ForgeError(
                Code.VALIDATION,
                f"{cwd} holds your home folder, so tools working there could reach your keys.",
                hint="Work in a project's folder.",
            )

        def real(paths: Iterable[str | Path]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(os.path.realpath(project.root / os.path.expanduser(path)) for path in paths))

        guarded = protected(cwd, project, config)
        around = [path for path in guarded.surroundings if not home.is_relative_to(path)]
        boundary = cls(
            str(cwd),
            real([cwd, *around, *settings.readable, *settings.writable]),
            real([cwd, *settings.writable]) if Capability.WRITE in settings.capabilities else (),
            real(guarded.read_only),
            real([*guarded.hidden, *settings.hidden]),
            settings.network,
            settings,
        )
        granted = [project.root / os.path.expanduser(path) for path in settings.readable + settings.writable]
        for path in (*guarded.read_only, *granted):
            boundary.refuse_links(path)
        for spelled in settings.hidden:
            path = project.root / os.path.expanduser(spelled)
            if re.search(r"[*?\[]", spelled) and not os.path.lexists(path):
                message = f"{CONFIG_FILE}: tools.hidden takes no patterns, so '{spelled}' would hide nothing."
                raise ForgeError(Code.VALIDATION, message, hint="Name each file, or a folder that holds them.")
            if _within(os.path.realpath(path), boundary.readable):
                boundary.refuse_links(path)
        return boundary

    def access(self, real: str) -> Access:
        if _within(_folded(real), self._denied[Access.HIDDEN]):
            return Access.HIDDEN
        if _within(real, self.writable) and not _within(_folded(real), self._denied[Access.READ]):
            return Access.WRITE
        return Access.READ if _within(real, self.readable) else Access.HIDDEN

    def resolve(self, path: str, base: str | None = None, *, write: bool = False) -> str:
        """Where `path` really leads, if a tool may go there."""
        real = os.path.realpath(os.path.join(base or self.root, path))
        self.check(real, path, write=write)
        return real

    def check(self, real: str, spelled: str, *, write: bool = False) -> None:
        access = self.access(real)
        if access is Access.WRITE or (access is Access.READ and not write):
            return
        if not _within(real, self.readable):
            why, hint = "is outside the workspace", f"Use a path inside {self.root}."
        elif access is Access.HIDDEN:
            why, hint = "is hidden from tools", None
        else:
            why, hint = "is read-only for tools", "Ask the user to make this change."
        raise ForgeError(Code.PERMISSION_DENIED, f"{spelled} {why}.", hint=hint, origin="tool")

    def widened(self, read: Iterable[str], write: Iterable[str], network: bool) -> Boundary:
        """With more real paths. What is protected stays so."""
        write = tuple(write)
        readable, writable = (*self.readable, *read, *write), (*self.writable, *write)
        return replace(self, readable=readable, writable=writable, network=self.network or network)

    def profile(self, cwd: str) -> Profile:
        return replace(self._profile, cwd=Path(cwd))

    def reservations(self) -> list[str]:
        """Names that a command could otherwise create. Hold each with `protection.reserved` while it runs."""
        return [path for path in self.read_only if _is_reserved(path) and self._could_replace(path)]

    @cached_property
    def _denied(self) -> dict[Access, tuple[str, ...]]:
        return {Access.HIDDEN: tuple(map(_folded, self.hidden)), Access.READ: tuple(map(_folded, self.read_only))}

    @cached_property
    def _profile(self) -> Profile:
        tools = toolchain.paths(Path(self.root), lambda path: _within(str(path), (self.root, *self.writable)))
        listed = dict.fromkeys((*self.readable, *self.read_only))
        trusted = [name for name in _CERTIFICATES if self._is_shown(os.environ.get(name, ""))]
        names = (*self.settings.env, *trusted, *(_PERSONAL if self.at_home else ()))
        inherited = {name: os.environ[name] for name in names if name in os.environ}
        return Profile(
            cwd=Path(self.root),
            readable=(
                *(path for path in tools if not _within(str(path.resolve()), (*self.writable, *self.hidden))),
                *(Path(path) for path in listed if self.access(path) is Access.READ),
            ),
            writable=tuple(Path(path) for path in self.writable if self.access(path) is Access.WRITE),
            hidden=tuple(map(Path, self.hidden)),
            env=toolchain.variables() | _QUIET_TERMINAL | _NO_PAGER | inherited,
            memory_mb=self.settings.memory_mb,
            network=self.network,
        )

    def _is_shown(self, path: str) -> bool:
        """Whether a command can read it, and no tool can change it."""
        real = os.path.realpath(path)
        if not os.path.isabs(path) or self._could_replace(os.path.normpath(path)):
            return False
        return _within(real, LINUX_SYSTEM) or self.access(real) is Access.READ

    def _could_replace(self, path: str) -> bool:
        return self.access(os.path.dirname(path)) is Access.WRITE

    def refuse_links(self, path: Path) -> None:
        """No sandbox can stop a command from pointing a link elsewhere, and the next runtime would follow it."""
        for step in (path, *path.parents):
            if step.is_symlink() and self._could_replace(str(step)):
                raise ForgeError(
                    Code.VALIDATION,
                    f"{step} is a symbolic link that a tool could replace, and tools' limits depend on it.",
                    hint=f"Put the real file or folder there, or name its real path in {CONFIG_FILE}.",
                )


def _is_reserved(path: str) -> bool:
    return os.path.basename(path) in RESERVED


def _within(path: str, folders: tuple[str, ...]) -> bool:
    for folder in folders:
        if path.startswith(folder) and (path[len(folder) : len(folder) + 1] in ("", "/") or folder == "/"):
            return True
    return False


def _folded(path: str) -> str:
    # There, .GIT usually names the same folder as .git.
    return path.casefold() if sys.platform == "darwin" else path
