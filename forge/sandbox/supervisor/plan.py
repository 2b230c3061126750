"""What Forge asks of a supervisor. It travels as `vars(plan)`, so it holds plain values only."""

KILLED = 137
NOT_STARTED = 127

# Sets of Landlock's file rights, from <linux/landlock.h>.
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST, _MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL = (
    1 << bit for bit in (0, 1, 2, 3, 6, 11, 14, 15)
)
ALL_RIGHTS = (1 << 16) - 1
FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL
READ = _EXECUTE | _READ_FILE | LIST
WRITE = ALL_RIGHTS & ~(_MAKE_CHAR | _MAKE_BLOCK | _IOCTL)
USE_DEVICE = _READ_FILE | _WRITE_FILE | _IOCTL

WRITING_CALLS = (
    "creat truncate mkdir mkdirat mknod mknodat unlink unlinkat rmdir symlink symlinkat link linkat"
    " rename renameat renameat2"
)
PATH_CALLS = frozenset(f"open openat execve {WRITING_CALLS}".split())


class Plan:
    def __init__(
        self, argv: list[str], env: dict[str, str], cwd: str, scratch: str, memory_mb: int, ports: list[int]
    ) -> None:
        self.argv = argv
        self.env = env
        self.cwd = cwd
        self.scratch = scratch
        """A folder that the supervisor creates and removes."""
        self.private_tmp = ""
        """Another such folder, if the command sees one at /tmp."""
        self.memory_mb = memory_mb
        self.ports = ports
        self.network = False
        self.terminal = False
        """Whether the command takes its standard input as its controlling terminal."""
        self.files: list[bytes | str] = []
        """Contents, or paths, that the program finds open as descriptors 3, 4 and so on. It is bubblewrap."""
        self.landlock: list[tuple[str, int]] = []
        """Paths and their rights. If empty, Landlock is not used."""
        self.seccomp = b""
        """A filter, some of whose calls come to the broker."""
        self.rights: dict[str, int] = {}
        """What the profile allows, for the broker: WRITE, READ or nothing. The most specific path wins."""
        self.pinned: list[str] = []
        """Writable folders with a protected path below them. If there are any, the broker gets the PATH_CALLS."""
        self.unreadable_gaps: list[str] = []
        """The writable paths that have a hidden one below them, so that Landlock cannot grant even reading."""

    def rule_over(self, path: str) -> str:
        """The most specific path in `rights` that holds this one, or else the root."""
        while path not in self.rights and path != "/":
            path = path.rpartition("/")[0] or "/"
        return path
