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


class Plan:
    def __init__(
        self, argv: list[str], env: dict[str, str], cwd: str, scratch: str, memory_mb: int, ports: list[int]
    ) -> None:
        self.argv = argv
        self.env = env
        self.cwd = cwd
        self.scratch = scratch
        """A folder that the supervisor creates and removes."""
        self.memory_mb = memory_mb
        self.ports = ports
        self.network = False
        self.terminal = False
        """Whether the command takes its standard input as its controlling terminal."""
        self.files: list[bytes] = []
        """Contents that the program finds open as descriptors 3, 4 and so on."""
        self.landlock: list[tuple[str, int]] = []
        """Paths and their rights. If empty, Landlock is not used."""
        self.seccomp = b""
        """A filter, some of whose calls come to the broker."""
        self.writability: dict[str, bool] = {}
        """Where the broker may change modes, owners and times. The most specific path wins."""
