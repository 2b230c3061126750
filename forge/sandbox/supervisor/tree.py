"""The processes below this supervisor: counting them, weighing them and ending them."""

import os
import signal
import sys
import time

if sys.platform == "linux":
    from . import kernel

LINUX = sys.platform == "linux"
CHECK_SECONDS = 0.05 if LINUX else 0.5


def reap(command: int) -> int | None:
    """Collect the children that have ended. If the command is one, its status as a shell reports it."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == command:
            code = os.waitstatus_to_exitcode(ended[1])
            if not LINUX:
                _kill_group(command)  # there, orphans go to launchd and their group is all that leads to them
            return code if code >= 0 else 128 - code
    return None


def kill() -> None:
    """On Linux every orphan becomes our child, so having no child left means that nothing is left."""
    try:
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            # Only children on Linux: until we reap them, their numbers cannot pass to a stranger.
            targets = _children(os.getpid()) if LINUX else _from_ps()
            for pid in targets:
                try:
                    # A whole group dies at once, however fast it forks.
                    _kill_group(os.getpgid(pid))
                    os.kill(pid, signal.SIGKILL)
                except ProcessLookupError:
                    continue
            # Not a blocking wait: a dead child cannot be reaped while a live process traces it.
            time.sleep(0.0002)
    except ChildProcessError:
        return


def excess(memory_mb: int, processes: int) -> str | None:
    """The limit that the tree has passed, if any."""
    sizes = {pid: _resident(pid) for pid, _ in _family()} if LINUX else _from_ps()
    if len(sizes) > processes:
        return f"{processes} processes"
    limit = memory_mb * 1024
    # Forked processes share pages. Counting those once is slow, so it is done only when it matters, and then
    # twice: a process that exits during a count leaves its share to the others, and so is counted again.
    if sum(sizes.values()) <= limit or (LINUX and any(_shared_once() <= limit for _ in range(2))):
        return None
    return f"{memory_mb} MB of memory"


def _kill_group(group: int) -> None:
    # The command is in our own group for an instant after the fork.
    if group != os.getpgrp():
        try:
            os.killpg(group, signal.SIGKILL)
        except ProcessLookupError, PermissionError:
            return


def _family() -> list[tuple[int, int]]:
    """Each descendant and its parent."""
    found = [(pid, os.getpid()) for pid in _children(os.getpid())]
    for parent, _ in found:
        found += [(pid, parent) for pid in _children(parent)]
    return found


def _resident(pid: int) -> int:
    return _kilobytes(pid, "status", b"RssAnon:", b"RssShmem:", b"VmSwap:")


def _shared_once() -> int:
    # A process can close its smaps to us, but not its status.
    return sum(
        _kilobytes(pid, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:") or _resident(pid)
        for pid, parent in _family()
        if not kernel.share_memory(pid, parent)
    )


def _from_ps() -> dict[int, int]:
    with os.popen("exec /bin/ps -A -o ppid= -o pid= -o rss= -o comm=") as listing:
        rows = [line.split() for line in listing]
    children: dict[int, list[tuple[int, int]]] = {}
    for parent, pid, size, *name in rows:
        if int(parent) != os.getpid() or name not in (["ps"], ["/bin/ps"]):
            children.setdefault(int(parent), []).append((int(pid), int(size)))
    found = children.pop(os.getpid(), [])
    for member, _ in found:
        found += children.pop(member, [])
    return dict(found)


def _children(pid: int) -> list[int]:
    return [int(child) for thread in _threads(pid) for child in _read(f"{thread}/children").split()]


def _kilobytes(pid: int, file: str, *fields: bytes) -> int:
    # A first thread that has exited reports nothing, while the others run on.
    for thread in _threads(pid):
        if lines := [line for line in _read(f"{thread}/{file}").split(b"\n") if line.startswith(fields)]:
            return sum(int(line.split()[1]) for line in lines)
    return 0


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
