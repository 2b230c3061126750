"""One system call that waits for the supervisor's answer."""

import ctypes
import errno
import os
import struct

from .kernel import call
from .syscalls import numbers

AT_FDCWD = -100
_RECEIVE, _SEND, _STILL_WAITING, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE, _REPLACE_FD, _RETURN_FD = 1, 1, 2
_PATH_MAX = 4096
_NAMES = {number: name for name, number in numbers().items()}


class Request:
    """Raises FileNotFoundError at any step once the caller has been killed or interrupted."""

    def __init__(self, listener: int) -> None:
        notice = ctypes.create_string_buffer(80)
        call("ioctl", listener, _RECEIVE, notice)
        self._listener = listener
        self._id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        self.arguments: list[int] = arguments
        self.name = _NAMES[number]
        self.proc = f"/proc/{pid}"

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"{self.proc}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except OverflowError:
            raise OSError(errno.EFAULT, "bad address") from None
        finally:
            os.close(memory)

    def path(self, address: int) -> str:
        path, end, _ = self.read(address, _PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "the path has no end")
        return os.fsdecode(path)

    def folder(self, argument: int) -> str:
        """Where the caller's relative paths start, given the folder argument of an `*at` call."""
        return f"{self.proc}/cwd" if signed(argument) == AT_FDCWD else f"{self.proc}/fd/{signed(argument)}"

    def confirm(self) -> None:
        """What was read from /proc belongs to the caller only if it still waits: pids are used again."""
        call("ioctl", self._listener, _STILL_WAITING, struct.pack("Q", self._id))

    def reply(self, error: int = 0) -> None:
        call("ioctl", self._listener, _SEND, struct.pack("QqiI", self._id, 0, -error, 0))

    def let_through(self) -> None:
        """The kernel reads the arguments again, so this must be safe whatever they have become."""
        call("ioctl", self._listener, _SEND, struct.pack("QqiI", self._id, 0, 0, _CONTINUE))

    def reply_with_file(self, fd: int, flags: int) -> None:
        call("ioctl", self._listener, _ADD_FD, struct.pack("QIIII", self._id, _RETURN_FD, fd, 0, flags & os.O_CLOEXEC))

    def replace_file(self, theirs: int, fd: int, flags: int) -> None:
        swap = struct.pack("QIIII", self._id, _REPLACE_FD, fd, theirs, flags & os.O_CLOEXEC)
        call("ioctl", self._listener, _ADD_FD, swap)


def signed(argument: int) -> int:
    return ctypes.c_int(argument).value


def field(file: str, name: bytes) -> bytes:
    """The value on the line that starts with `name`, in a file of /proc."""
    with open(file, "rb", buffering=0) as text:
        if value := text.read().partition(b"\n" + name + b":")[2].partition(b"\n")[0]:
            return value
    raise OSError(errno.ESRCH, "the process has ended")
