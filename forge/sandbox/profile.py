"""What a sandboxed command may use, and the view of the file system that follows from it."""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.sandbox.supervisor.plan import READ, WRITE

_MAX_LINKS = 40


@dataclass(frozen=True)
class Profile:
    cwd: Path
    """Must be inside `readable` or `writable`."""
    readable: tuple[Path, ...] = ()
    """On top of the system's programs and libraries. Every path is seen at the same place inside."""
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    """The most specific path wins. For one and the same path, hidden beats writable, which beats readable."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The whole environment, on top of PATH, LANG, HOME and TMPDIR."""
    memory_mb: int = 2048
    """Memory in use by all of the command's processes together. Reserved address space is free."""
    ports: tuple[int, ...] = ()
    """The only network: these TCP ports on the host's 127.0.0.1."""
    network: bool = False
    """The host's whole IP network instead. Unix sockets stay out of reach."""


class Access(Enum):
    SYSTEM = auto()
    READ = auto()
    WRITE = auto()
    HIDDEN = auto()


class View:
    """A profile's paths with links resolved, as kernels want them. Paths that do not exist grant nothing."""

    def __init__(self, profile: Profile, system: Iterable[str], scratch: Path) -> None:
        self.links: dict[str, str] = {}
        """Each symbolic link on the way to a visible path, and what it says."""
        self._steps: dict[str, tuple[str, dict[str, str]] | None] = {"": ("", {})}
        listed: dict[str, Access] = {}
        for access, paths in (
            (Access.SYSTEM, system),
            (Access.READ, profile.readable),
            (Access.WRITE, profile.writable),
            (Access.HIDDEN, profile.hidden),
        ):
            listed |= {real: access for path in paths if (real := self._resolve(path, access is not Access.HIDDEN))}
        self.cwd = self._resolve(profile.cwd, True)
        listed[str(scratch)] = Access.WRITE
        self.rules: dict[str, Access] = {}
        """Parents come before their children, and each rule differs from the one that it lies in."""
        for path, access in sorted(listed.items()):
            if access is not self.access(path):
                self.rules[path] = access
        if not os.path.isdir(self.cwd) or self.access(self.cwd) is Access.HIDDEN:
            raise ForgeError(
                Code.VALIDATION,
                f"The working folder {profile.cwd} is not a folder that the sandbox can see.",
                hint="Create it, and list it as readable or writable.",
            )

    def _resolve(self, path: str | Path, visible: bool) -> str:
        """The real path, or "" if there is none."""
        text = os.fspath(path)
        if not (found := self._follow(text if text.startswith("/") else f"{os.getcwd()}/{text}", _MAX_LINKS)):
            return ""
        if visible:
            self.links |= found[1]
        return found[0] or "/"

    def _follow(self, path: str, links_left: int) -> tuple[str, dict[str, str]] | None:
        """Like `os.path.realpath`, with the links passed. The folders that paths share are looked at only once."""
        if path in self._steps:
            return self._steps[path]
        head, _, name = path.rpartition("/")
        found = self._follow(head, links_left)
        if found and name == "..":
            found = found[0].rpartition("/")[0], found[1]
        elif found and name not in ("", "."):
            (folder, links), step = found, f"{found[0]}/{name}"
            try:
                target = os.readlink(step) if stat.S_ISLNK(os.lstat(step).st_mode) else ""
            except OSError:
                found = None
            else:
                found = step, links
                if target:
                    onward = target if target.startswith("/") else f"{folder}/{target}"
                    found = self._follow(onward, links_left - 1) if links_left else None
                    found = found and (found[0], links | {step: target} | found[1])
        self._steps[path] = found
        return found

    def access(self, path: str) -> Access:
        while path not in self.rules and path != "/":
            path = _parent(path)
        return self.rules.get(path, Access.HIDDEN)

    def above_rules(self) -> set[str]:
        """Every folder that has a rule somewhere below it."""
        above: set[str] = set()
        for path in self.rules:
            while path != "/" and (path := _parent(path)) not in above:
                above.add(path)
        return above

    def pinned(self) -> list[str]:
        """The writable folders that lead to a protected path, and so must keep their names."""
        return sorted(path for path in self.above_rules() if self.access(path) is Access.WRITE)

    def rights(self) -> dict[str, int]:
        return {path: {Access.WRITE: WRITE, Access.HIDDEN: 0}.get(access, READ) for path, access in self.rules.items()}


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


# /etc is listed piece by piece: it also holds password hashes, private keys and registry tokens, and a command
# started by root still owns them.
LINUX_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/nix/store",
    "/etc/alternatives",
    "/etc/crypto-policies",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
)
