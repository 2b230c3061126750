"""The Linux calls that the standard library lacks."""

import ctypes
import os
import signal
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from .plan import ALL_RIGHTS, FILE_RIGHTS
from .syscalls import numbers

FIRST_TO_GO = b"1000"
_LANDLOCK_ABI = 6
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_OWN_CAPABILITIES = struct.pack("Ii", 0x20080522, 0)  # version 3, this thread
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_SET_LISTENER_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_KCMP_VM = 1
_QUERY_VERSION, _PATH_BENEATH, _BIND_AND_CONNECT, _ABSTRACT_SOCKETS_AND_SIGNALS = 1, 1, 3, 3

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_NUMBERS = numbers()

Identity = tuple[int, int]


def call(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in (_NUMBERS[name], *arguments)]
    result: int = _syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def adopt_orphans() -> None:
    if not os.path.exists("/proc/thread-self/children"):
        raise OSError("this kernel does not list a process's children in /proc (CONFIG_PROC_CHILDREN)")
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def set_oom_score(score: bytes) -> bytes:
    """How soon this process and its new children go if the machine runs out of memory. Returns the score before."""
    with open("/proc/self/oom_score_adj", "r+b", buffering=0) as file:
        before = file.read(16)
        file.write(score)
    return before


def share_memory(pid: int, other: int) -> bool:
    """Whether two processes have one address space, as after vfork. False if the kernel will not say."""
    try:
        return call("kcmp", pid, other, _KCMP_VM, 0, 0) == 0
    except OSError:
        return False


def drop_capabilities() -> None:
    """For good: without new privileges, not even root gets them back by running a program."""
    _forgo_privileges()
    call("capset", _OWN_CAPABILITIES, bytes(24))


@contextmanager
def without_capabilities() -> Iterator[None]:
    """None is in effect meanwhile, for this thread and for those that it starts."""
    usual = ctypes.create_string_buffer(24)
    call("capget", _OWN_CAPABILITIES, usual)
    # Two halves, each with the effective set first.
    call("capset", _OWN_CAPABILITIES, struct.pack("4xII4xII", *struct.unpack("4xII4xII", usual)))
    try:
        yield
    finally:
        call("capset", _OWN_CAPABILITIES, usual)


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class Ruleset:
    """Landlock's rules. It holds on to each file that has one, so no other file can take that identity."""

    def __init__(self, network: bool) -> None:
        try:
            version = call("landlock_create_ruleset", 0, 0, _QUERY_VERSION)
        except OSError as error:
            raise OSError(f"Landlock is not enabled in this kernel ({error.strerror})") from error
        if version < _LANDLOCK_ABI:
            raise OSError(f"this kernel has Landlock version {version}, and {_LANDLOCK_ABI} (Linux 6.12) is needed")
        handled = struct.pack("QQQ", ALL_RIGHTS, 0 if network else _BIND_AND_CONNECT, _ABSTRACT_SOCKETS_AND_SIGNALS)
        self._fd = call("landlock_create_ruleset", handled, len(handled), 0)
        self.granted: dict[Identity | None, int] = {}

    def grant_path(self, path: str, rights: int) -> None:
        try:
            # The paths are resolved already, so a link has been put there since and grants nothing.
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except FileNotFoundError, PermissionError:
            return
        self.grant(fd, rights)
        os.close(fd)

    def grant(self, fd: int, rights: int) -> None:
        status = os.fstat(fd)
        self.granted[identity(status)] = self.granted.get(identity(status), 0) | rights
        if not stat.S_ISDIR(status.st_mode):
            rights &= FILE_RIGHTS
        call("landlock_add_rule", self._fd, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)

    def close(self) -> None:
        os.close(self._fd)

    def enforce(self) -> None:
        _forgo_privileges()
        call("landlock_restrict_self", self._fd, 0)


def apply_seccomp(program: bytes, *, uninterrupted: bool) -> int:
    """Returns the descriptor on which brokered calls arrive. With `uninterrupted`, which needs Linux 5.19, a signal
    cannot restart a call that the broker has begun to make."""
    _forgo_privileges()
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | (_WAIT_KILLABLE if uninterrupted else 0), header)


def take_turns(listener: int) -> None:
    """Wake the supervisor and the caller on the same processor, which makes each brokered call cheaper."""
    call("ioctl", listener, _SET_LISTENER_FLAGS, _SYNC_WAKE_UP)


def _forgo_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
