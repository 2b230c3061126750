"""Which folder entry a command means by a path, and who may act on it."""

import errno
import os
import struct

from .kernel import Identity, call, identity
from .plan import Plan
from .request import Request

_MAX_LINKS = 40
_FOLDER_WITHOUT_MAGIC_LINKS = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, 2)


class Place:
    """A name in a folder that is held open, so no link or rename can lead a call away from what was judged."""

    def __init__(self, request: Request, start: int, address: int, *, follow: bool = False) -> None:
        self.folder = -1
        path = request.path(address)
        if not path.startswith("/"):
            self._enter(os.open(request.folder(start), os.O_PATH))
        for _ in range(_MAX_LINKS):
            path = _without_descriptor(request, path)
            head, separator, self.name = path.rstrip("/").rpartition("/")
            self.slash = "/" if path.endswith("/") else ""
            if self.name in ("", ".", ".."):
                raise OSError(errno.EINVAL, "not an entry of a folder")
            # A magic link on the way would be read as the supervisor's own.
            how = _FOLDER_WITHOUT_MAGIC_LINKS
            self._enter(call("openat2", self.folder, os.fsencode(head + separator or "."), how, len(how)))
            if not follow:
                return
            try:
                path = os.readlink(self.name, dir_fd=self.folder) + self.slash
            except OSError:
                return
        raise OSError(errno.ELOOP, "too many links")

    def _enter(self, folder: int) -> None:
        self.__del__()
        self.folder = folder

    def __del__(self) -> None:
        if self.folder >= 0:
            os.close(self.folder)

    def path(self) -> str:
        return f"{os.readlink(f'/proc/self/fd/{self.folder}').rstrip('/')}/{self.name}"

    def open(self, flags: int, mode: int = 0) -> int:
        return os.open(self.name, flags | os.O_NOFOLLOW | os.O_NOCTTY, mode, dir_fd=self.folder)


def _without_descriptor(request: Request, path: str) -> str:
    for prefix in ("/proc/self/fd/", "/dev/fd/"):
        if path.startswith(prefix):
            number, separator, rest = path.removeprefix(prefix).partition("/")
            target = os.readlink(f"{request.proc}/fd/{number}")
            if not target.startswith("/") or target.endswith(" (deleted)"):
                raise OSError(errno.ENOENT, "the descriptor has no name")
            return target + separator + rest
    return path


class Judge:
    """A verdict lasts: the command can move neither a protected path, nor a folder above one, nor anything into one."""

    def __init__(self, plan: Plan, granted: dict[Identity | None, int]) -> None:
        self._plan = plan
        self._granted = granted
        # By identity as well as by name, since a file system that ignores case has many names for one entry.
        self._rights = {_identify(path): rights for path, rights in plan.rights.items()}
        self._pinned = {_identify(path) for path in plan.pinned}
        self._rights.pop(None, None)
        self._pinned.discard(None)

    def in_gap(self, place: Place, wanted: int, *, entry: bool = False) -> bool:
        """Whether Landlock lacks rights that the profile gives. Raises PermissionError if the profile does not.

        With `entry`, the call makes, moves or removes the name, which is a right over its folder.
        """
        path = place.path()
        step = self._plan.rule_over(path)
        _require(not path.startswith("/proc/"))  # what those files show depends on who opens them
        _require(self._plan.rights.get(step, 0) & wanted == wanted)
        _require(not entry or (path != step and path not in self._plan.pinned))
        if self._granted.get(found := _identify(step), 0) & wanted == wanted:
            return False
        for name in filter(None, path.removeprefix(step).split("/")):
            step = os.path.join(step, name)
            found = _identify(step)
            _require(self._rights.get(found, wanted) & wanted == wanted)
            if entry and step == path:
                _require(found not in self._pinned and found not in self._rights)
            elif self._granted.get(found, 0) & wanted == wanted:
                return False
        return True


def _identify(path: str) -> Identity | None:
    try:
        return identity(os.lstat(path))
    except FileNotFoundError:
        return None


def _require(allowed: bool) -> None:
    if not allowed:
        raise PermissionError(errno.EACCES, "the profile does not allow it")
