"""Asks inotify what has changed. It answers only when it is sure, and a scan does the rest.

The kernel queues an event before the call that caused it returns, so draining the queue needs no waiting.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

lazy import psutil
lazy from inotify_simple import INotify, flags  # type: ignore[import-untyped]

from forge.workspace.revisions.scan import Suspects, suspect

# inotify says nothing of a write through a mapping that is still open, or through a hard link that is new.
TRUSTED_SECONDS = 60.0
# Where another machine can write, or the list of writers is unknown, the kernel cannot announce every change.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "ramfs", "overlay"}


class Watcher:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._inotify = INotify(nonblocking=True)
        self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM
        self._mask |= flags.MOVED_TO | flags.ONLYDIR | flags.EXCL_UNLINK
        self._lost = flags.Q_OVERFLOW | flags.UNMOUNT
        self._removed = flags.IGNORED
        self._folders: dict[int, bytes] = {}
        self._former: set[int] = set()
        self._is_whole = False
        self._trusted_until = 0.0
        self._scan_due = 0.0
        self._root_inode = (0, 0)

    @classmethod
    def start(cls, root: Path) -> Watcher | None:
        """None where inotify is absent, used up, or blind to some writers."""
        if sys.platform == "linux" and _is_local(root):
            with suppress(OSError):
                return cls(root)
        return None

    def drain(self, *, trusting: bool) -> Suspects | None:
        """What may have changed since the last `settle`, or None if a whole scan must follow."""
        sure = trusting and time.monotonic() < self._trusted_until and self._root_inode == self._inode()
        # The events are gone once read, so a scan that fails must be followed by a whole one.
        self._trusted_until = 0.0
        suspects: Suspects = {}
        for event in self._inotify.read(timeout=0):
            if event.mask & self._lost:
                sure = False
            elif event.mask & self._removed:
                self._folders.pop(event.wd, None)
            elif event.name and event.wd in self._folders:
                suspect(suspects, self._folders[event.wd], os.fsencode(event.name))
        if sure:
            return suspects
        self._former |= self._folders.keys()
        self._folders, self._is_whole = {}, True
        self._root_inode, self._scan_due = self._inode(), time.monotonic() + TRUSTED_SECONDS
        return None

    def enter(self, descriptor: int, path: bytes) -> None:
        try:
            self._folders[self._inotify.add_watch(f"/proc/self/fd/{descriptor}", self._mask)] = path
        except OSError:
            self._is_whole = False

    def settle(self) -> None:
        """Everything that was drained has been saved."""
        for watch in self._former - self._folders.keys():
            with suppress(OSError):
                self._inotify.rm_watch(watch)
        self._former.clear()
        self._trusted_until = self._scan_due if self._is_whole else 0.0

    def close(self) -> None:
        self._inotify.close()

    def _inode(self) -> tuple[int, int]:
        status = self._root.stat()
        return status.st_dev, status.st_ino


def _is_local(root: Path) -> bool:

    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    own = next((mounts[folder] for folder in (root, *root.parents) if folder in mounts), None)
    return {own, *(kind for folder, kind in mounts.items() if folder.is_relative_to(root))} <= _LOCAL
