"""Calls that a filter cannot judge, because the answer depends on a path or an address.

The command could change its memory between a check and the call, so no checked call is let through. The broker
copies the arguments, checks the copy, and makes the call itself.
"""

import errno
import os
import signal
import socket
import struct

from .gap import Gap
from .kernel import call
from .plan import PATH_CALLS, WRITE, Plan
from .request import AT_FDCWD, Request, field, signed

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000


def answer(listener: int, plan: Plan, gap: Gap | None) -> None:
    # An orphan may end at any time. Its signal would break off a reply, after the call has been made.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        request = Request(listener)
        if gap and request.name in PATH_CALLS:
            gap.answer(request)
        elif request.name in ("setsid", "setpgid"):
            request.let_through()
        else:
            request.reply(_make(request, plan))
    except FileNotFoundError, InterruptedError:
        return  # the caller was killed or interrupted, and no longer waits
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def _make(request: Request, plan: Plan) -> int:
    """Returns the call's errno."""
    try:
        if request.name == "connect":
            return _connect(request, plan.ports)
        _change_metadata(request, plan)
    except OSError as failure:
        return failure.errno or errno.EPERM
    except OverflowError:
        return errno.EINVAL
    return 0


def _connect(request: Request, ports: list[int]) -> int:
    """Swap the caller's socket for one that is connected on the host. Returns the call's errno."""
    fd = signed(request.arguments[0])
    address = request.read(request.arguments[1], 8)
    port = int.from_bytes(address[2:4])
    if address[:2] != struct.pack("H", socket.AF_INET) or address[4:] != bytes([127, 0, 0, 1]) or port not in ports:
        return errno.ECONNREFUSED
    flags = int(field(f"{request.proc}/fdinfo/{fd}", b"flags"), 8)
    request.confirm()
    with socket.socket() as connection:
        # Options set on the caller's socket are lost, and this is the one that HTTP clients depend on.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Never wait: on loopback a refusal is immediate, and with a full backlog the caller's first write waits.
        connection.setblocking(False)
        error = connection.connect_ex(("127.0.0.1", port))
        if error == errno.EINPROGRESS:
            error = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if error:
            return error
        connection.setblocking(not flags & os.O_NONBLOCK)
        request.replace_file(fd, connection.fileno(), flags)
    return errno.EINPROGRESS if flags & os.O_NONBLOCK else 0


def _change_metadata(request: Request, plan: Plan) -> None:
    """Every form of chmod, chown and utime, first brought to the shape of its `*at` form."""
    name, arguments = request.name, request.arguments
    if name in ("fchmod", "fchown"):
        folder, address, values, flags = arguments[0], None, arguments[1:], 0
    elif name in ("chmod", "chown", "lchown"):
        folder, address, values = AT_FDCWD, arguments[0], arguments[1:]
        flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else 0
    else:
        folder, address, values = arguments[0], arguments[1] or None, arguments[2:]
        flags = {"fchmodat": 0, "fchownat": arguments[4], "utimensat": arguments[3]}[name]
    path = "" if address is None else request.path(address)
    if not path and address is not None and not flags & _AT_EMPTY_PATH:
        raise OSError(errno.ENOENT, "empty path")
    target = _open(request, folder, path, follow=not flags & _AT_SYMLINK_NOFOLLOW)
    try:
        # The check and the change both go through the descriptor, so they concern the same file.
        handle = f"/proc/self/fd/{target}"
        writable = plan.rights.get(plan.rule_over(os.readlink(handle))) == WRITE
        if not writable and not (plan.private_tmp and _in_private_tmp(request, target)):
            raise OSError(errno.EPERM, "outside the writable paths")
        request.confirm()
        if "chmod" in name:
            os.chmod(handle, values[0] & 0o1777)
        elif "chown" in name:
            os.chown(handle, signed(values[0]), signed(values[1]))
        else:
            times = request.read(values[0], 32).ljust(32, b"\xff") if values[0] else 0
            call("utimensat", AT_FDCWD, os.fsencode(handle), times, 0)
    finally:
        os.close(target)


def _open(request: Request, folder: int, path: str, *, follow: bool) -> int:
    """The file that the caller means, found through its own root, working folder or descriptor."""
    proc, start = request.proc, request.folder(folder)
    if not path:
        return os.open(start, os.O_PATH)
    if path.startswith("/proc/self/"):  # how the C library changes a mode without following links
        path = proc + path.removeprefix("/proc/self")
    else:
        path = f"{proc}/root{path}" if path.startswith("/") else f"{start}/{path}"
    return os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))


def _in_private_tmp(request: Request, target: int) -> bool:
    """By mount, not by name: a link may have led to the host's own /tmp."""
    tmp = os.open(f"{request.proc}/root/tmp", os.O_PATH)
    try:
        return len({int(field(f"/proc/self/fdinfo/{fd}", b"mnt_id")) for fd in (tmp, target)}) == 1
    finally:
        os.close(tmp)
