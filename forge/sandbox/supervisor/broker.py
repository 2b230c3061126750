"""Calls that a filter cannot judge, because the answer depends on a path or an address.

The command could change its memory between a check and the call, so no checked call is let through. The broker
copies the arguments, checks the copy, and makes the call itself.
"""

import ctypes
import errno
import os
import socket
import struct

from .kernel import call
from .plan import Plan
from .syscalls import numbers

_RECEIVE, _SEND, _STILL_WAITING, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE, _REPLACE_FD = 1, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _PATH_MAX = -100, 0x100, 0x1000, 4096
_NAMES = {number: name for name, number in numbers().items()}


def answer(listener: int, plan: Plan) -> None:
    notice = ctypes.create_string_buffer(80)
    try:
        call("ioctl", listener, _RECEIVE, notice)
        request = _Request(listener, notice.raw)
        error = flags = 0
        try:
            if request.name in ("setsid", "setpgid"):
                flags = _CONTINUE
            elif request.name == "connect":
                error = _connect(request, plan.ports)
            else:
                _change_metadata(request, plan.writability)
        except OSError as failure:
            error = failure.errno or errno.EPERM
        except OverflowError:
            error = errno.EINVAL
        call("ioctl", listener, _SEND, struct.pack("QqiI", request.id, 0, -error, flags))
    except FileNotFoundError, InterruptedError:
        return  # the caller was killed or interrupted, and no longer waits


class _Request:
    def __init__(self, listener: int, notice: bytes) -> None:
        self.listener = listener
        self.id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        self.arguments: list[int] = arguments
        self.name = _NAMES[number]
        self.proc = f"/proc/{pid}"

    def read(self, address: int, size: int) -> bytes:
        with open(f"{self.proc}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def confirm(self) -> None:
        """What was read from /proc belongs to the caller only if it still waits: pids are used again."""
        call("ioctl", self.listener, _STILL_WAITING, struct.pack("Q", self.id))


def _connect(request: _Request, ports: list[int]) -> int:
    """Swap the caller's socket for one that is connected on the host. Returns the call's errno."""
    fd = _int(request.arguments[0])
    address = request.read(request.arguments[1], 8)
    port = int.from_bytes(address[2:4])
    if address[:2] != struct.pack("H", socket.AF_INET) or address[4:] != bytes([127, 0, 0, 1]) or port not in ports:
        return errno.ECONNREFUSED
    with open(f"{request.proc}/fdinfo/{fd}", "rb") as info:
        flags = int(info.read().split(b"flags:")[1].split()[0], 8)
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
        swap = struct.pack("QIIII", request.id, _REPLACE_FD, connection.fileno(), fd, flags & os.O_CLOEXEC)
        call("ioctl", request.listener, _ADD_FD, swap)
    return errno.EINPROGRESS if flags & os.O_NONBLOCK else 0


def _change_metadata(request: _Request, writability: dict[str, bool]) -> None:
    """Every form of chmod, chown and utime, first brought to the shape of its `*at` form."""
    name, arguments = request.name, request.arguments
    if name in ("fchmod", "fchown"):
        folder, address, values, flags = arguments[0], None, arguments[1:], 0
    elif name in ("chmod", "chown", "lchown"):
        folder, address, values = _AT_FDCWD, arguments[0], arguments[1:]
        flags = _AT_SYMLINK_NOFOLLOW if name == "lchown" else 0
    else:
        folder, address, values = arguments[0], arguments[1] or None, arguments[2:]
        flags = {"fchmodat": 0, "fchownat": arguments[4], "utimensat": arguments[3]}[name]
    path = b"" if address is None else request.read(address, _PATH_MAX).partition(b"\0")[0]
    if not path and address is not None and not flags & _AT_EMPTY_PATH:
        raise OSError(errno.ENOENT, "empty path")
    target = _open(request.proc, _int(folder), os.fsdecode(path), follow=not flags & _AT_SYMLINK_NOFOLLOW)
    try:
        # The check and the change both go through the descriptor, so they concern the same file.
        handle = f"/proc/self/fd/{target}"
        if not _writable(os.readlink(handle), writability):
            raise OSError(errno.EPERM, "outside the writable paths")
        request.confirm()
        if "chmod" in name:
            os.chmod(handle, values[0] & 0o1777)
        elif "chown" in name:
            os.chown(handle, _int(values[0]), _int(values[1]))
        else:
            times = request.read(values[0], 32).ljust(32, b"\xff") if values[0] else 0
            call("utimensat", _AT_FDCWD, os.fsencode(handle), times, 0)
    finally:
        os.close(target)


def _open(proc: str, folder: int, path: str, *, follow: bool) -> int:
    """The file that the caller means, found through its own root, working folder or descriptor."""
    start = f"{proc}/cwd" if folder == _AT_FDCWD else f"{proc}/fd/{folder}"
    if not path:
        return os.open(start, os.O_PATH)
    if path.startswith("/proc/self/"):  # how the C library changes a mode without following links
        path = proc + path.removeprefix("/proc/self")
    else:
        path = f"{proc}/root{path}" if path.startswith("/") else f"{start}/{path}"
    return os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))


def _writable(path: str, writability: dict[str, bool]) -> bool:
    while path not in writability and path not in ("/", ""):
        path = os.path.dirname(path)
    return writability.get(path, False)


def _int(argument: int) -> int:
    return ctypes.c_int(argument).value
