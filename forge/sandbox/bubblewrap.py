"""The `bwrap` backend: namespaces of its own, in which only the listed paths are mounted."""

import os
import shutil
from collections.abc import Iterator

from forge.sandbox import seccomp
from forge.sandbox.backend import Sandbox
from forge.sandbox.profile import LINUX_SYSTEM, Access, View
from forge.sandbox.supervisor.plan import Plan


class Bubblewrap(Sandbox):
    name = "bwrap"
    system = LINUX_SYSTEM
    remedy = (
        "For bwrap, install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`) and allow user namespaces"
        " (Ubuntu 24.04: `sysctl kernel.apparmor_restrict_unprivileged_userns=0`)."
    )

    def __init__(self) -> None:
        found = shutil.which("bwrap")
        self._program = os.path.abspath(found) if found else ""

    def missing(self) -> str | None:
        return seccomp.unsupported() or (None if self._program else "bubblewrap is not installed")

    def confine(self, plan: Plan, view: View) -> None:
        options = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--chdir", view.cwd]
        if plan.network:
            options.append("--share-net")
        if plan.terminal:
            # Taken inside. Were it bubblewrap's own terminal, Ctrl-C would end the whole sandbox.
            setsid = shutil.which("setsid", path="/usr/bin:/bin") or "setsid"
            plan.argv, plan.terminal = [setsid, "-c", *plan.argv], False
        options += mounts(view, plan.scratch)
        # Bubblewrap itself runs unconfined, so it must not start with the command's variables (LD_PRELOAD).
        for name, value in plan.env.items():
            options += ["--setenv", name, value]
        brokered = []
        if plan.ports:
            brokered += seccomp.BROKERED_NETWORK
        if os.geteuid() == 0:
            # /dev/null and its like are the host's own nodes on writable mounts, and root owns them.
            brokered += seccomp.BROKERED_METADATA
            plan.writability = view.writability()
        # A socket that the supervisor hands in belongs to the host's network, so it must not be turned elsewhere.
        network = seccomp.HOST_NETWORK if plan.ports else seccomp.ANY_IP
        plan.seccomp = seccomp.assemble(brokered) if brokered else b""
        plan.files = [os.fsencode("\0".join(options) + "\0"), seccomp.assemble([*seccomp.ALWAYS, *network])]
        plan.argv = [self._program, "--args", "3", "--seccomp", "4", "--", *plan.argv]
        plan.env = {}


def mounts(view: View, scratch: str) -> list[str]:
    # A folder that leads to a protected path becomes a mount point too, so that it cannot be renamed.
    pinned = {path: Access.WRITE for path in view.above_rules() if view.access(path) is Access.WRITE}
    # Every tmpfs ends up read-only, or its files would be memory beyond the limit. Semaphores need a /dev/shm.
    steps = [("/proc", ["--proc", "/proc"]), ("/dev", ["--dev", "/dev", "--bind", scratch, "/dev/shm"])]
    sealed = ["/proc", *(path for path in ("/dev", "/") if path not in view.rules)]
    for path, access in (pinned | view.rules).items():
        if access is not Access.HIDDEN:
            steps.append((path, ["--bind" if access is Access.WRITE else "--ro-bind", path, path]))
        elif os.path.isdir(path):
            steps.append((path, ["--tmpfs", path]))
            sealed.append(path)
        else:
            steps.append((path, ["--ro-bind", os.devnull, path]))
    links = {link: target for path in view.named for link, target in _links(path)}
    steps += [(link, ["--symlink", to, link]) for link, to in links.items() if view.access(link) is Access.HIDDEN]
    return [
        *(word for _, words in sorted(steps, key=lambda mount: mount[0]) for word in words),
        *(word for path in sealed for word in ("--remount-ro", path)),
    ]


def _links(path: str) -> Iterator[tuple[str, str]]:
    """Each symbolic link on the way to `path`, and what it says."""
    if not os.path.exists(path):
        return
    reached = "/"
    for name in path.split("/"):
        step = os.path.normpath(os.path.join(reached, name))
        if os.path.islink(step):
            target = os.readlink(step)
            yield step, target
            yield from _links(os.path.join(reached, target))
            step = os.path.realpath(step)
        reached = step
