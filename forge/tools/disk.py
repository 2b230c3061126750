"""Reads and writes at paths that the boundary has passed.

A command left running may swap a folder for a symbolic link after the check. So every real path is reached from `/`
by descriptors, one step at a time, and a link met on the way is an error.
"""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from typing import NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.tools.boundary import Boundary
from forge.tools.cancellation import Cancellation

MAX_FILE = 64 << 20
"""The most that a tool holds in memory in order to change one file."""
MAX_PATH = 4096
LOCK_SECONDS = 30

_SPARE = ".forge-"
# Either flag passes through a folder that may be entered but not listed.
_STEP = getattr(os, "O_PATH", getattr(os, "O_SEARCH", os.O_RDONLY)) | os.O_DIRECTORY | os.O_NOFOLLOW


class Content(NamedTuple):
    data: bytes
    like: os.stat_result | None
    """The file whose mode and owner it takes."""


def invalid(message: str, hint: str | None = None) -> ForgeError:
    return ForgeError(Code.VALIDATION, message, hint=hint, origin="tool")


def too_large(what: str, limit: int, hint: str | None = None) -> ForgeError:
    return invalid(f"{what} is larger than {limit >> 20} MiB.", hint)


def encoded(text: str, what: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise invalid(f"{what} has half of a surrogate pair at character {error.start + 1}.") from None


def file_name(path: str) -> str:
    """Refuses what resolving would choke on, or would quietly turn into another name."""
    if len(path) > MAX_PATH:
        raise invalid(f"The path is longer than {MAX_PATH:,} characters.")
    if b"\0" in encoded(path, "The path") or os.path.basename(path) in ("", ".", ".."):
        raise invalid(f"{path!r} is not the name of a file.")
    return path


def open_file(boundary: Boundary, path: str, base: str | None = None) -> tuple[FileIO, str]:
    """A regular file that tools may read, unbuffered, and its real path."""
    real = boundary.resolve(file_name(path), base)
    return open_real(real, path), real


def open_real(real: str, spelled: str) -> FileIO:
    """`real` has passed the boundary. Errors call it `spelled`."""
    try:
        with _beside(real) as (folder, name):
            # Before, because merely opening a device can act on it; after, because it may have been swapped.
            require_regular(os.lstat(name, dir_fd=folder), spelled)
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    except FileNotFoundError:
        raise missing(spelled) from None
    try:
        require_regular(os.fstat(descriptor), spelled)
    except BaseException:
        os.close(descriptor)
        raise
    return FileIO(descriptor)


def read_all(file: FileIO, spelled: str, limit: int = MAX_FILE, hint: str | None = None) -> bytes:
    """The size on record only guides the reading: the file may be growing."""
    size = os.fstat(file.fileno()).st_size
    if size <= limit:
        data = file.read(size + 1)
        while len(data) <= limit and (more := file.read(1 if len(data) == size else len(data) + 1)):
            data += more
        if len(data) <= limit:
            return data
    raise too_large(spelled, limit, hint)


def missing(spelled: str) -> ForgeError:
    return invalid(f"{spelled} does not exist.")


def require_regular(found: os.stat_result, spelled: str) -> None:
    if not stat.S_ISREG(found.st_mode):
        raise invalid(f"{spelled} is {'a directory' if stat.S_ISDIR(found.st_mode) else 'not a regular file'}.")


def replaceable(real: str, spelled: str, *, link: bool = False) -> os.stat_result | None:
    """What is at `real`, if anything: a regular file that is not read-only or, with `link`, a symbolic link."""
    try:
        with _beside(real) as (folder, name):
            found = os.lstat(name, dir_fd=folder)
            if link and stat.S_ISLNK(found.st_mode):
                return found
            require_regular(found, spelled)
            # A rename would replace it regardless, and root may write anything.
            if found.st_mode & 0o222 and os.access(name, os.W_OK, dir_fd=folder):
                return found
    except FileNotFoundError:
        return None
    raise ForgeError(Code.PERMISSION_DENIED, f"{spelled} is a read-only file.", origin="tool")


@contextmanager
def locked(boundary: Boundary, cancellation: Cancellation | None = None) -> Iterator[None]:
    """Hold it from reading a file until replacing it. Threads and processes take turns, one in each checkout."""
    tops = {
        min((top for top in boundary.readable if f"{path}/".startswith(f"{top}/")), key=len, default=path)
        for path in boundary.writable
    }
    deadline = time.monotonic() + LOCK_SECONDS
    with ExitStack() as held:
        for top in sorted({_nearest_folder(top) for top in tops}):
            folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, folder)
            # Never a blocking wait: any command can take this lock and keep it.
            while not _took(folder):
                if cancellation:
                    cancellation.check()
                if time.monotonic() > deadline:
                    message = f"Another process has kept {top} locked for {LOCK_SECONDS} seconds."
                    raise ForgeError(Code.CONFLICT, message, hint="Try again.", retryable=True, origin="tool")
                time.sleep(0.002)
            # A child that is between fork and exec shares the descriptor, so closing it might not be enough.
            held.callback(fcntl.flock, folder, fcntl.LOCK_UN)
        yield


def commit(changes: Mapping[str, Content | None]) -> None:
    """Writes each real path, or removes it for None. If a step fails, the earlier ones are undone.

    A crash leaves each file whole, old or new, and perhaps files named `.forge-*` beside them.
    """
    touched = {os.path.dirname(real) for real in changes}
    backups: list[str] = []
    with ExitStack() as rollback:

        def undo(action: Callable[..., object], *paths: str) -> None:
            rollback.callback(_quietly, action, *paths)

        staged = {}
        for real, content in changes.items():
            if content is not None:
                staged[real] = _spare_name(_nearest_folder(os.path.dirname(real)))
                undo(_unlink, staged[real])
                _stage(staged[real], content, real)
        # Removals go first: a new folder may need the name, and a move may change only the case of a letter.
        for real in [real for real, content in changes.items() if content is None]:
            backups.append(_spare_name(os.path.dirname(real)))
            _rename(real, backups[-1])
            undo(_rename, backups[-1], real)
        for number, (real, temporary) in enumerate(staged.items(), 1):
            for made in _make_folders(os.path.dirname(real)):
                undo(_rmdir, made)
                touched.add(os.path.dirname(made))
            if number == len(staged):  # no later step can fail
                _rename(temporary, real)
            elif backup := _back_up(real):
                backups.append(backup)
                undo(_restore, backup, real)
                _rename(temporary, real)
            else:
                _rename(temporary, real)
                undo(_unlink, real)
        rollback.pop_all()
    for backup in backups:
        _quietly(_unlink, backup)
    for folder in touched:
        _sync(folder)


@contextmanager
def _beside(real: str, called: str | None = None) -> Iterator[tuple[int, str]]:
    """The folder that holds `real`, and its name there."""
    *steps, name = real[1:].split("/")
    folder = os.open("/", _STEP)
    try:
        for step in steps:
            outer, folder = folder, os.open(step, _STEP, dir_fd=folder)
            os.close(outer)
        yield folder, name or "."
    except OSError as error:
        raise OSError(error.errno, error.strerror, called or real) from None
    finally:
        os.close(folder)


def _nearest_folder(real: str) -> str:
    while True:
        with suppress(FileNotFoundError, NotADirectoryError), _beside(os.path.join(real, ".")):
            return real
        real = os.path.dirname(real)


def _took(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _spare_name(folder: str) -> str:
    return os.path.join(folder, _SPARE + os.urandom(8).hex())


def _stage(temporary: str, content: Content, real: str) -> None:
    with _beside(temporary, real) as (folder, name):
        descriptor = os.open(
            name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if content.like else 0o666, dir_fd=folder
        )
        with FileIO(descriptor, "w") as file:
            rest = memoryview(content.data)
            while rest:
                rest = rest[file.write(rest) :]
            if like := content.like:
                for owner in (like.st_uid, -1):
                    with suppress(OSError):  # only root may give a file away
                        os.fchown(descriptor, owner, like.st_gid)
                        break
                # Without set-user-ID and set-group-ID, which must not vouch for new contents.
                os.fchmod(descriptor, like.st_mode & 0o777)
            os.fsync(descriptor)


def _make_folders(path: str) -> Iterator[str]:
    made = _nearest_folder(path)
    for step in filter(None, path[len(made) :].split("/")):
        with _beside(made := os.path.join(made, step)) as (folder, name):
            os.mkdir(name, dir_fd=folder)
        yield made


def _back_up(real: str) -> str | None:
    """A second name for what is at `real`, if anything is."""
    backup = _spare_name(os.path.dirname(real))
    with _beside(real) as (folder, name):
        try:
            os.link(name, os.path.basename(backup), src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return None
        except OSError:  # not every file system has hard links
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR)) from None
            _rename(real, backup)
    return backup


def _restore(backup: str, real: str) -> None:
    _rename(backup, real)
    _unlink(backup)  # a rename between two names of one file leaves both


def _rename(source: str, target: str) -> None:
    called = target if os.path.basename(source).startswith(_SPARE) else source
    with _beside(source, called) as (old_folder, old), _beside(target) as (new_folder, new):
        os.rename(old, new, src_dir_fd=old_folder, dst_dir_fd=new_folder)


def _unlink(real: str) -> None:
    with _beside(real) as (folder, name):
        os.unlink(name, dir_fd=folder)


def _rmdir(real: str) -> None:
    with _beside(real) as (folder, name):
        os.rmdir(name, dir_fd=folder)


def _quietly(action: Callable[..., object], *paths: str) -> None:
    with suppress(OSError):
        action(*paths)


def _sync(real: str) -> None:
    try:
        with _beside(real) as (outer, name):
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        message = f"The change was made, but may not survive a power cut: {real}: {error.strerror}."
        raise ForgeError(Code.STORAGE_ERROR, message, origin="tool") from None
