"""The Linux calls that the standard library lacks."""

import ctypes
import os
import signal
import stat
import struct

from .plan import ALL_RIGHTS, FILE_RIGHTS
from .syscalls import numbers

_LANDLOCK_ABI = 6
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_SET_MODE_FILTER, _NEW_LISTENER = 1, 8
_KCMP_VM = 1
_QUERY_VERSION, _PATH_BENEATH, _BIND_AND_CONNECT, _ABSTRACT_SOCKETS_AND_SIGNALS = 1, 1, 3, 3

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_NUMBERS = numbers()


def call(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in (_NUMBERS[name], *arguments))
    result: int = _syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def adopt_orphans() -> None:
    if not os.path.exists("/proc/thread-self/children"):
        raise OSError("this kernel does not list a process's children in /proc (CONFIG_PROC_CHILDREN)")
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def be_expendable() -> None:
    """Die with the supervisor, and be the first to go if the machine runs out of memory."""
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")


def share_memory(pid: int, other: int) -> bool:
    """Whether two processes have one address space, as after vfork. False if the kernel will not say."""
    try:
        return call("kcmp", pid, other, _KCMP_VM, 0, 0) == 0
    except OSError:
        return False


def drop_capabilities() -> None:
    """For good: without new privileges, not even root gets them back by running a program."""
    _forgo_privileges()
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def apply_landlock(grants: list[tuple[str, int]], network: bool) -> None:
    try:
        version = call("landlock_create_ruleset", 0, 0, _QUERY_VERSION)
    except OSError as error:
        raise OSError(f"Landlock is not enabled in this kernel ({error.strerror})") from error
    if version < _LANDLOCK_ABI:
        raise OSError(f"this kernel has Landlock version {version}, and {_LANDLOCK_ABI} (Linux 6.12) is needed")
    handled = struct.pack("QQQ", ALL_RIGHTS, 0 if network else _BIND_AND_CONNECT, _ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = call("landlock_create_ruleset", handled, len(handled), 0)
    for path, rights in grants:
        try:
            # The paths are resolved already, so a link has been put there since and grants nothing.
            fd = os.open(path, os.O_PATH | (0 if path == "/proc/self" else os.O_NOFOLLOW))
        except FileNotFoundError, PermissionError:
            continue
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= FILE_RIGHTS
        call("landlock_add_rule", ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)
    _forgo_privileges()
    call("landlock_restrict_self", ruleset, 0)


def apply_seccomp(program: bytes) -> int:
    """Returns the descriptor on which brokered calls arrive."""
    _forgo_privileges()
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER, header)


def _forgo_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
