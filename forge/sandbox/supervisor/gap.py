"""The calls that a profile allows and Landlock cannot grant.

A right on a folder reaches everything below it, so a writable folder with a protected path below gets no right to
write, and entries that appear in it get no rights at all. The supervisor makes those calls for the command, on its own
copy of the arguments. Every other call is let through, which is safe because Landlock then judges it.
"""

import _thread
import errno
import os
import stat
from contextlib import suppress

from .kernel import Identity, call, identity
from .places import Judge, Place
from .plan import READ, WRITE, Plan
from .request import AT_FDCWD, Request, field, signed

SPARE_FILES = 64
_MAX_WAITING_OPENS = 64
_MAX_PROGRAM = 2**30
_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW, _NO_REPLACE_OR_EXCHANGE = 0x200, 0x400, 3
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC


class Spares:
    """Empty files without a name, for Landlock to grant before the command starts. See `Gap._execve`.

    They are slow to make, so those that one command has not used serve the next in the same folders.
    """

    def __init__(self) -> None:
        self._files: dict[Identity, list[int]] = {}

    def refill(self, folders: list[str]) -> list[int]:
        named = {identity(os.stat(folder)): folder for folder in folders}
        if named.keys() != self._files.keys():
            self.release()
        for key, folder in named.items():
            files = self._files.setdefault(key, [])
            with suppress(OSError):  # not every file system has them, and only new programs need them
                while len(files) < SPARE_FILES:
                    files.append(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600))
        return [file for files in self._files.values() for file in files]

    def take(self, device: int) -> int | None:
        return next((files.pop() for key, files in self._files.items() if files and key[0] == device), None)

    def release(self) -> None:
        while self._files:
            for file in self._files.popitem()[1]:
                os.close(file)


class Gap:
    def __init__(self, plan: Plan, granted: dict[Identity | None, int], spares: Spares) -> None:
        self._in_gap = Judge(plan, granted).in_gap
        self._spares = spares

    def busy(self) -> bool:
        """Whether a thread may still be waiting for the other end of a named pipe."""
        return _thread._count() > 0

    def answer(self, request: Request) -> None:
        try:
            made = self._make(request)
        except OSError:
            # Not found, not allowed or not understood: the kernel has the right error for each.
            made = False
        if not made:
            request.let_through()

    def _make(self, request: Request) -> bool:
        """Whether the call has been taken over. The older calls are first brought to the shape of their `*at` form."""
        a, b, c, d, e, _ = request.arguments
        here = AT_FDCWD
        match request.name:
            case "openat":
                return self._open(request, a, b, signed(c), d)
            case "open":
                return self._open(request, here, a, signed(b), c)
            case "creat":
                return self._open(request, here, a, _CREAT, b)
            case "truncate":
                return self._truncate(request, a, b)
            case "execve":
                return self._execve(request, a)
            case "mkdirat" | "mkdir":
                folder, path, mode = (a, b, c) if request.name == "mkdirat" else (here, a, b)
                return self._change(request, "mkdirat", Place(request, folder, path), mode & 0o1777)
            case "mknodat" | "mknod":
                folder, path, mode = (a, b, c) if request.name == "mknodat" else (here, a, b)
                plain = stat.S_IFMT(mode & 0xFFFF) in (0, stat.S_IFREG, stat.S_IFIFO)
                return plain and self._change(request, "mknodat", Place(request, folder, path), mode & 0o171777, 0)
            case "unlinkat":
                return self._change(request, "unlinkat", Place(request, a, b), signed(c))
            case "unlink" | "rmdir":
                flags = _AT_REMOVEDIR if request.name == "rmdir" else 0
                return self._change(request, "unlinkat", Place(request, here, a), flags)
            case "symlinkat" | "symlink":
                place = Place(request, b, c) if request.name == "symlinkat" else Place(request, here, b)
                return self._change(request, "symlinkat", os.fsencode(request.path(a)), place)
            case "linkat" | "link":
                a, b, c, d, e = (a, b, c, d, signed(e)) if request.name == "linkat" else (here, a, here, b, 0)
                old, new = Place(request, a, b, follow=e == _AT_SYMLINK_FOLLOW), Place(request, c, d)
                # With a slash at its end, the kernel would follow the old name if it had become a link.
                plain = e in (0, _AT_SYMLINK_FOLLOW) and not old.slash
                return plain and self._change(request, "linkat", old, new, 0)
            case _:
                a, b, c, d = (here, a, here, b) if request.name == "rename" else (a, b, c, d)
                flags = signed(e) if request.name == "renameat2" else 0
                old, new = Place(request, a, b), Place(request, c, d)
                return not flags & ~_NO_REPLACE_OR_EXCHANGE and self._change(request, "renameat2", old, new, flags)

    def _change(self, request: Request, name: str, *arguments: Place | int | bytes) -> bool:
        """A call that makes, moves or removes entries. None of them follows a link in the last place."""
        # Every place is judged, also after the first that lies in the gap.
        gaps = [self._in_gap(place, WRITE, entry=True) for place in arguments if isinstance(place, Place)]
        if not any(gaps):
            return False
        words: list[int | bytes] = []
        for word in arguments:
            words += (word.folder, os.fsencode(word.name + word.slash)) if isinstance(word, Place) else (word,)
        _stand_in(request)
        try:
            call(name, *words)
        except OSError as error:
            request.reply(error.errno or errno.EPERM)
        else:
            request.reply()
        return True

    def _open(self, request: Request, folder: int, address: int, flags: int, mode: int) -> bool:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        place = Place(request, folder, address, follow=not (exclusive or flags & os.O_NOFOLLOW))
        writes = flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC)
        if place.slash or not self._in_gap(place, WRITE if writes else READ):
            return False
        try:
            kind = stat.S_IFMT(os.lstat(place.name, dir_fd=place.folder).st_mode)
        except FileNotFoundError:
            kind = stat.S_IFREG if flags & os.O_CREAT else 0
        if kind not in (stat.S_IFREG, stat.S_IFIFO):
            return False
        _stand_in(request, creating=bool(flags & os.O_CREAT))
        if kind == stat.S_IFREG or flags & os.O_NONBLOCK:
            # Were it swapped for a named pipe by now, waiting for the other end would stop the supervisor.
            _hand_over(request, place, flags, mode, os.O_NONBLOCK)
        elif _thread._count() < _MAX_WAITING_OPENS:
            _thread.start_new_thread(_hand_over, (request, place, flags, mode, 0))
        else:
            request.reply(errno.ENFILE)
        return True

    def _truncate(self, request: Request, address: int, length: int) -> bool:
        place = Place(request, AT_FDCWD, address, follow=True)
        if place.slash or length >= 2**63 or not self._in_gap(place, WRITE):
            return False
        request.confirm()
        with open(place.open(os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as file:
            file.truncate(length)
        request.reply()
        return True

    def _execve(self, request: Request, address: int) -> bool:
        """No process can run a program for another. But Landlock's rights belong to files and not to names, so the
        program is copied into a spare file that has them, which then takes its name."""
        place = Place(request, AT_FDCWD, address, follow=True)
        if not self._in_gap(place, READ):
            return False
        self._in_gap(place, WRITE, entry=True)
        with open(place.open(os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as program:
            status = os.fstat(program.fileno())
            # The limits are not watched during the copy, so it must be short.
            if not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IXUSR) or status.st_size > _MAX_PROGRAM:
                return False
            request.confirm()
            if (spare := self._spares.take(os.fstat(place.folder).st_dev)) is None:
                return False
            name = f".forge-{os.urandom(8).hex()}"
            # A program that is still open for writing cannot run.
            with open(spare, "wb", buffering=0) as copy:
                while (left := status.st_size - copy.tell()) and os.sendfile(spare, program.fileno(), None, left):
                    pass
                os.chmod(spare, status.st_mode & 0o777)
                os.utime(spare, ns=(status.st_atime_ns, status.st_mtime_ns))
                os.link(f"/proc/self/fd/{spare}", name, dst_dir_fd=place.folder, follow_symlinks=True)
        try:
            os.rename(name, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)
        except OSError:
            os.unlink(name, dir_fd=place.folder)
        return False


def _stand_in(request: Request, *, creating: bool = True) -> None:
    if creating:
        os.umask(int(field(f"{request.proc}/status", b"Umask"), 8))
    request.confirm()


def _hand_over(request: Request, place: Place, flags: int, mode: int, extra: int) -> None:
    try:
        try:
            fd = place.open(flags | extra, mode & 0o1777)
            try:
                os.set_blocking(fd, not flags & os.O_NONBLOCK)
                request.reply_with_file(fd, flags)
            finally:
                os.close(fd)
        except OSError as error:
            request.reply(error.errno or errno.EPERM)
    except FileNotFoundError:
        return  # the caller was killed while it waited
