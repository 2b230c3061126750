"""Which system calls the Linux backends refuse or hand to the supervisor, and the filter that says so."""

import errno
import functools
import os
import socket
import struct
import sys
from typing import NamedTuple

from forge.sandbox.supervisor.plan import WRITING_CALLS
from forge.sandbox.supervisor.syscalls import ARCHITECTURES, FIRST_UNKNOWN, numbers

_ALLOW, _BROKER, _KILL, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x00050000
_DENY, _ABSENT, _UNSUPPORTED = _ERRNO | errno.EPERM, _ERRNO | errno.ENOSYS, _ERRNO | errno.EOPNOTSUPP
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CLONE_NEWUSER, _MSG_FASTOPEN, _AF_NETLINK, _TYPE_MASK = 0x10000000, 0x20000000, 16, 0xF
_TIOCSTI, _TIOCLINUX, _TIOCSETD, _TERMINAL_IOCTLS = 0x5412, 0x541C, 0x5423, 0x5400


class Argument(NamedTuple):
    """Holds when the low 32 bits of an argument, masked, equal the value."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF


Rule = tuple[str, int, tuple[Argument, ...]]
"""A call, its fate, and what must hold of its arguments. The first rule that matches decides."""


def _rules(calls: str, action: int, *conditions: Argument) -> list[Rule]:
    return [(call, action, conditions) for call in calls.split()]


ALWAYS = [
    # Keyrings hold the user's secrets and are inherited. The others are large ways into the kernel.
    *_rules("add_key keyctl request_key bpf perf_event_open userfaultfd syslog setns", _DENY),
    # io_uring makes calls that no filter sees, and clone3 keeps its flags where no filter can read them.
    *_rules("io_uring_setup clone3", _ABSENT),
    *_rules("clone unshare", _DENY, Argument(0, _CLONE_NEWUSER, _CLONE_NEWUSER)),
    # These hold memory that is charged to no process, and without a namespace the second lot are the host's.
    *_rules("memfd_create memfd_secret", _ABSENT),
    *_rules("shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink", _DENY),
    # Other ioctls change a file through a descriptor that is only open for reading; these three take over a terminal.
    *(("ioctl", _DENY, (Argument(1, request),)) for request in (_TIOCSTI, _TIOCLINUX, _TIOCSETD)),
    *_rules("ioctl", _ALLOW, Argument(1, _TERMINAL_IOCTLS, 0xFF00)),
    *_rules("ioctl", _ERRNO | errno.ENOTTY),
    # A Unix socket is reachable through a read-only path, and one of a datagram pair can still send to it.
    *_rules("socketpair", _ALLOW, Argument(0, socket.AF_UNIX), Argument(1, socket.SOCK_STREAM, _TYPE_MASK)),
    *_rules("socketpair", _ALLOW, Argument(0, socket.AF_UNIX), Argument(1, socket.SOCK_SEQPACKET, _TYPE_MASK)),
    *_rules("socketpair", _DENY),
]
ANY_IP = [
    *(("socket", _ALLOW, (Argument(0, family),)) for family in (socket.AF_INET, socket.AF_INET6, _AF_NETLINK)),
    *_rules("socket", _ERRNO | errno.EAFNOSUPPORT),
]
_STREAM = Argument(0, socket.AF_INET), Argument(1, socket.SOCK_STREAM, _TYPE_MASK)
HOST_NETWORK = [
    *_rules("socket", _ALLOW, *_STREAM, Argument(2, 0)),
    *_rules("socket", _ALLOW, *_STREAM, Argument(2, socket.IPPROTO_TCP)),
    *_rules("socket", _ERRNO | errno.EAFNOSUPPORT),
    *_rules("bind listen", _DENY),
    # TCP Fast Open connects without connect().
    *_rules("sendto sendmmsg", _DENY, Argument(3, _MSG_FASTOPEN, _MSG_FASTOPEN)),
    *_rules("sendmsg", _DENY, Argument(2, _MSG_FASTOPEN, _MSG_FASTOPEN)),
]
_SCHEDULING = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
HOST_PROCESSES = [
    # What namespaces would keep apart and Landlock does not: other processes' limits, and the attributes and
    # comings and goings of files that cannot be read.
    *_rules(_SCHEDULING, _ALLOW, Argument(0, 0)),
    *_rules("setpriority", _ALLOW, Argument(0, 0), Argument(1, 0)),
    *_rules(f"{_SCHEDULING} setpriority ioprio_set inotify_add_watch fanotify_init", _DENY),
    *_rules("getxattr lgetxattr listxattr llistxattr", _UNSUPPORTED),
    # The supervisor lets these through until it starts killing, so that nothing can keep moving out of its reach.
    *_rules("setsid setpgid", _BROKER),
]
BROKERED_NETWORK = _rules("connect", _BROKER)
BROKERED_METADATA = [
    *_rules("chmod fchmod fchmodat chown fchown lchown fchownat utimensat", _BROKER),
    *_rules("utime utimes futimesat", _ABSENT),
    *_rules("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", _UNSUPPORTED),
]


def brokered_paths(*, reading: bool) -> list[Rule]:
    """The calls that may land where Landlock grants less than the profile: those that write, and perhaps more."""
    rules = _rules(WRITING_CALLS, _BROKER)
    for call, flags in (("open", 1), ("openat", 2)):
        rules += [(call, _ALLOW, (Argument(flags, bit, bit),)) for bit in (os.O_PATH, os.O_DIRECTORY)]
        if not reading:
            rules += _rules(call, _ALLOW, Argument(flags, 0, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC))
    # Programs fall back from openat2, whose flags no filter can read.
    return [*rules, *_rules("open openat execve" if reading else "open openat", _BROKER), *_rules("openat2", _ABSENT)]


def unsupported() -> str | None:
    if sys.platform == "linux" and os.uname().machine in ARCHITECTURES:
        return None
    return "it needs Linux on x86-64 or ARM64"


@functools.cache
def assemble(*rules: Rule) -> bytes:
    """Classic BPF over `struct seccomp_data`: the call's number at 0, the architecture at 4, arguments from 16."""
    known = numbers()
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN),
        (_RETURN, 0, 0, _ABSENT),
    ]
    for call, action, conditions in rules:
        if call not in known:
            continue
        block = [(_RETURN, 0, 0, action)]
        for position, value, mask in conditions:
            block = [(_LOAD, 0, 0, 16 + 8 * position), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(block), value), *block]
        if conditions:
            block.append((_LOAD, 0, 0, 0))
        program += [(_IF_EQUAL, 0, len(block), known[call]), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
