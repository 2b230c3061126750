"""Turns the files of one revision into those of another.

Each path is judged by what the disk holds at that moment, and is replaced only if its bytes are those that the first
revision saved. So nothing unsaved is destroyed, and the work can be repeated after an interruption.
"""

import errno
import os
import stat
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.workspace.revisions.ignore import Rules
from forge.workspace.revisions.manifest import Entry, differences, read_folder
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.reading import AS_FOLDER, holds, identity, look
from forge.workspace.revisions.results import Progress, Restored
from forge.workspace.revisions.scan import Suspects, suspect
from forge.workspace.revisions.selection import Selection

# Past this many, one sync of everything is quicker than one for each.
_SYNCED_SINGLY = 200
_CHANGED = "changed after the present was saved"
_UNSAVED = "is in the way and was not saved, since it is ignored or new"


class _Place(NamedTuple):
    """An open folder, and the rules that each revision has for it."""

    fd: int
    path: bytes
    old_rules: Rules
    new_rules: Rules


class Application:
    def __init__(
        self,
        objects: Objects,
        report: Restored,
        token: str,
        paths: Sequence[str],
        progress: Progress,
        spared: Container[str] = (),
    ) -> None:
        """`token` is the same when an interrupted restore is resumed, and is otherwise new."""
        self._spared = spared
        self._objects = objects
        self._report = report
        self._partial = f".forge-partial-{token}".encode()
        self._selection = Selection(paths)
        self._progress = progress
        self._bytes = 0
        self._syncs = 0
        self.touched: Suspects = {}

    def run(self, root: Path, old: Entry | None, new: Entry) -> None:
        with _opened(None, bytes(root)) as fd:
            self._fill(_Place(fd, b"", Rules(), Rules()), old, new)
        if self._syncs > _SYNCED_SINGLY:
            os.sync()

    def _fill(self, place: _Place, old: Entry | None, new: Entry | None) -> None:
        before, after = (read_folder(self._objects, entry, place.path) for entry in (old, new))
        place = place._replace(
            old_rules=place.old_rules.within(place.path, before.sources),
            new_rules=place.new_rules.within(place.path, after.sources),
        )
        self._discard_partial(place.fd)
        for name, was, wanted in differences(before, after):
            path = place.path + name
            if self._selection.leads_to(path, wanted) or self._selection.leads_to(path, was):
                try:
                    self._change(place, name, was, wanted)
                except OSError as error:
                    raise ForgeError(
                        Code.STORAGE_ERROR, f"Could not restore {os.fsdecode(path)}: {error.strerror}."
                    ) from None
        if self.touched.get(place.path):
            self._sync(place.fd)

    def _change(self, place: _Place, name: bytes, old: Entry | None, new: Entry | None) -> None:
        path = place.path + name
        shown = os.fsdecode(path)
        if new and not new.is_folder and not self._selection.covers(path):
            new = None
        if new and new.omission:
            self._report.kept[shown] = f"was left out of the revision: it {new.omission}"
        elif old and old.omission:
            (self._report.blocked if new else self._report.kept)[shown] = f"was not saved: it {old.omission}"
        elif (
            old
            and not (new and new.is_folder == old.is_folder)
            and place.new_rules.ignores(place.path, name, old.is_folder)
        ):
            (self._report.blocked if new else self._report.kept)[shown] = "is ignored by the revision"
        elif not new and shown in self._spared:
            self._report.kept[shown] = "was ignored until a restore took the rule away"
        elif new and new.is_folder:
            self._make_folder(place, name, old, new)
        elif old and old.is_folder and not self._remove_folder(place, name, old):
            if new:
                self._report.blocked[shown] = "is a folder that holds something ignored or unsaved"
        else:
            self._put_file(place, name, old, new)

    def _put_file(self, place: _Place, name: bytes, old: Entry | None, new: Entry | None) -> bool:
        """Writes or removes a file or a link, unless something unsaved is there."""
        path = place.path + name
        suspect(self.touched, place.path, name)
        status = look(place.fd, name)
        if holds(place.fd, name, status, new) if status else new is None:
            return True
        try:
            # Written first, so that the check below comes as shortly as can be before the rename.
            if new:
                self._write_partial(place.fd, path, new, status)
            if not self._is_saved(place.fd, name, old):
                self._report.blocked[os.fsdecode(path)] = _CHANGED if old else _UNSAVED
                return False
            if new:
                os.rename(self._partial, name, src_dir_fd=place.fd, dst_dir_fd=place.fd)
            else:
                os.unlink(name, dir_fd=place.fd)
        finally:
            self._discard_partial(place.fd)
        (self._report.written if new else self._report.removed).append(os.fsdecode(path))
        return True

    def _is_saved(self, fd: int, name: bytes, old: Entry | None) -> bool:
        if (status := look(fd, name)) is None:
            return True
        return holds(fd, name, status, old) and identity(status) == identity(os.lstat(name, dir_fd=fd))

    def _write_partial(self, fd: int, path: bytes, entry: Entry, replaced: os.stat_result | None) -> None:
        chunks = self._objects.chunks(entry, path)
        if stat.S_ISLNK(entry.mode):
            os.symlink(b"".join(chunks), self._partial, dir_fd=fd)
        else:
            with open(os.open(self._partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb") as file:
                for chunk in chunks:
                    self._bytes += file.write(chunk)
                    self._progress("Restoring", self._bytes)
                file.flush()
                _hand_over(fd, self._partial, replaced or os.fstat(fd))
                os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
                self._sync(file.fileno())
        if not holds(fd, self._partial, os.lstat(self._partial, dir_fd=fd), entry):
            raise OSError(errno.EIO, "it does not hold the bytes and the mode that were just written")

    def _make_folder(self, place: _Place, name: bytes, old: Entry | None, new: Entry) -> None:
        path = place.path + name
        status = look(place.fd, name)
        if status and not stat.S_ISDIR(status.st_mode):
            if not self._put_file(place, name, old, None):
                return
            status = None
        if status is None:
            os.mkdir(name, 0o700, dir_fd=place.fd)
            _hand_over(place.fd, name, os.fstat(place.fd))
        mode = new.mode
        if old and old.is_folder:
            mode = mode if self._selection.covers(path) else old.mode
        elif status and place.old_rules.ignores(place.path, name, True):
            # The mode of an ignored folder was never saved.
            mode = status.st_mode
        if status is None or status.st_mode != mode:
            suspect(self.touched, place.path, name)
            self._report.written.append(os.fsdecode(path + b"/"))
        with _opened(place.fd, name, mode) as fd:
            self._fill(place._replace(fd=fd, path=path + b"/"), old, new)

    def _remove_folder(self, place: _Place, name: bytes, old: Entry) -> bool:
        """False if a folder is still there."""
        path = place.path + name
        status = look(place.fd, name)
        if status is None or not stat.S_ISDIR(status.st_mode):
            return True
        with _opened(place.fd, name, old.mode) as fd:
            self._fill(place._replace(fd=fd, path=path + b"/"), old, None)
        if not self._selection.covers(path):
            return False
        try:
            os.rmdir(name, dir_fd=place.fd)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
                raise
            self._report.kept[os.fsdecode(path + b"/")] = "holds something ignored or unsaved"
            return False
        suspect(self.touched, place.path, name)
        self._report.removed.append(os.fsdecode(path + b"/"))
        return True

    def _discard_partial(self, fd: int) -> None:
        if look(fd, self._partial):
            os.unlink(self._partial, dir_fd=fd)

    def _sync(self, descriptor: int) -> None:
        self._syncs += 1
        if self._syncs <= _SYNCED_SINGLY:
            os.fsync(descriptor)


def _hand_over(folder: int, name: bytes, owner: os.stat_result) -> None:
    """Root, as in a container, must not take files from their user. Others can at most set the group."""
    with suppress(OSError):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


@contextmanager
def _opened(parent: int | None, name: bytes, mode: int | None = None) -> Iterator[int]:
    """A folder that its owner can write to, and that has `mode` afterwards. One without a `mode` is left as it is."""
    fd = os.open(name, AS_FOLDER, dir_fd=parent)
    try:
        if mode is not None and (present := os.fstat(fd).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            with suppress(PermissionError):
                os.fchmod(fd, stat.S_IMODE(present) | stat.S_IRWXU)
        yield fd
    finally:
        try:
            if mode is not None and os.fstat(fd).st_mode != mode:
                os.fchmod(fd, stat.S_IMODE(mode))
        finally:
            os.close(fd)
