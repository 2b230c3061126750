"""What a sandboxed command may use, and the view of the file system that follows from it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from forge.protocol.errors import Code, ForgeError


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
        self.named = [*system, *(str(path.absolute()) for path in (*profile.readable, *profile.writable, profile.cwd))]
        """The visible paths as they were spelled, links and all."""
        self.cwd = os.path.realpath(profile.cwd)
        listed = {
            os.path.realpath(path): access
            for access, paths in (
                (Access.SYSTEM, system),
                (Access.READ, profile.readable),
                (Access.WRITE, profile.writable),
                (Access.HIDDEN, profile.hidden),
            )
            for path in paths
            if os.path.exists(path)
        }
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

    def access(self, path: str) -> Access:
        while path not in self.rules and path != "/":
            path = os.path.dirname(path)
        return self.rules.get(path, Access.HIDDEN)

    def above_rules(self) -> set[str]:
        """Every folder that has a rule somewhere below it."""
        return {str(parent) for path in self.rules for parent in Path(path).parents}

    def writability(self) -> dict[str, bool]:
        return {path: access is Access.WRITE for path, access in self.rules.items()}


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
