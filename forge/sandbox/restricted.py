"""The `restricted` backend: Landlock and seccomp, which need no namespaces, privileges or system package."""

import os
from collections.abc import Iterator
from contextlib import suppress

from forge.sandbox import seccomp
from forge.sandbox.backend import Sandbox
from forge.sandbox.profile import LINUX_SYSTEM, Access, View
from forge.sandbox.supervisor.plan import LIST, READ, USE_DEVICE, WRITE, Plan

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
# Not the whole of /proc, which shows every process's command line.
_KERNEL_FILES = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")


class Restricted(Sandbox):
    name = "restricted"
    # pip does not start where that file exists and cannot be read.
    system = (*LINUX_SYSTEM, "/etc/debian_version")
    remedy = "For restricted, use Linux 6.12 or later with Landlock enabled (on Windows, WSL 2)."

    def missing(self) -> str | None:
        return seccomp.unsupported()

    def confine(self, plan: Plan, view: View) -> None:
        above = view.above_rules()
        plan.landlock = [(path, USE_DEVICE) for path in _DEVICES] + [(path, READ) for path in _KERNEL_FILES]
        for path, access in view.rules.items():
            if access is not Access.HIDDEN:
                plan.landlock += _grants(path, access, view, above)
        if view.access("/etc/gitconfig") is Access.HIDDEN:
            # It may hold tokens. Git gives up if it can see that the file is there and cannot read it.
            plan.env.setdefault("GIT_CONFIG_NOSYSTEM", "1")
        plan.rights = view.rights()
        rules = [*seccomp.ALWAYS, *seccomp.HOST_PROCESSES, *seccomp.BROKERED_METADATA]
        rules += seccomp.ANY_IP if plan.network else [*seccomp.HOST_NETWORK, *seccomp.BROKERED_NETWORK]
        plan.pinned = view.pinned()
        if plan.pinned:
            plan.unreadable_gaps = [
                path for path in plan.pinned if path in view.rules and (path, LIST) in plan.landlock
            ]
            rules += seccomp.brokered_paths(reading=bool(plan.unreadable_gaps))
        plan.seccomp = seccomp.assemble(*rules)


def _grants(path: str, access: Access, view: View, above: set[str]) -> Iterator[tuple[str, int]]:
    """Landlock only adds rights, and a folder's reach everything below it. So a folder that holds an exception
    gets no more than the exception does, and its other entries are granted one by one."""
    below = (
        {rule for other, rule in view.rules.items() if other.startswith(path.rstrip("/") + "/")}
        if path in above
        else set()
    )
    if Access.HIDDEN not in below:
        if access is not Access.WRITE or below <= {Access.WRITE}:
            yield path, WRITE if access is Access.WRITE else READ
            return
        yield path, READ
    elif access is not Access.SYSTEM:
        # Python cannot import from a folder that it cannot list. The price is that hidden names can be listed too.
        yield path, LIST
    with suppress(PermissionError), os.scandir(path) as entries:
        for entry in entries:
            if entry.path not in view.rules and not entry.is_symlink():
                yield from _grants(entry.path, access, view, above)
