"""The `bwrap` backend: namespaces of its own, in which only the listed paths are mounted."""

import os
import shutil

from forge.sandbox import seccomp
from forge.sandbox.backend import Sandbox
from forge.sandbox.profile import LINUX_SYSTEM, Access, View
from forge.sandbox.supervisor.plan import Plan
from forge.workspace import programs

_MAX_COPY = 2**18


class Bubblewrap(Sandbox):
    name = "bwrap"
    system = LINUX_SYSTEM
    remedy = (
        "For bwrap, install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`) and allow user namespaces"
        " (Ubuntu 24.04: `sysctl kernel.apparmor_restrict_unprivileged_userns=0`)."
    )

    def __init__(self) -> None:
        self._program = shutil.which("bwrap", path=os.pathsep.join(programs.SYSTEM)) or ""

    def missing(self) -> str | None:
        return seccomp.unsupported() or (None if self._program else "bubblewrap is not installed on the system")

    def confine(self, plan: Plan, view: View) -> None:
        options = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--chdir", view.cwd]
        if plan.network:
            options.append("--share-net")
        if plan.terminal:
            # Taken inside. Were it bubblewrap's own terminal, Ctrl-C would end the whole sandbox.
            setsid = shutil.which("setsid", path="/usr/bin:/bin") or "setsid"
            plan.argv, plan.terminal = [setsid, "-c", *plan.argv], False
        if view.access("/tmp") is Access.HIDDEN and "/tmp" not in view.rules and "/tmp" not in view.links:
            plan.private_tmp = f"{plan.scratch}-tmp"
        copied = [path for path in view.rules if _is_worth_copying(path, view)]
        options += _mounts(view, plan, {path: str(fd) for fd, path in enumerate(copied, start=5)})
        # Bubblewrap itself runs unconfined, so it must not start with the command's variables (LD_PRELOAD).
        for name, value in plan.env.items():
            options += ["--setenv", name, value]
        brokered = []
        if plan.ports:
            brokered += seccomp.BROKERED_NETWORK
        if os.geteuid() == 0:
            # /dev/null and its like are the host's own nodes on writable mounts, and root owns them.
            brokered += seccomp.BROKERED_METADATA
            plan.rights = view.rights()
        # A socket that the supervisor hands in belongs to the host's network, so it must not be turned elsewhere.
        network = seccomp.HOST_NETWORK if plan.ports else seccomp.ANY_IP
        plan.seccomp = seccomp.assemble(*brokered) if brokered else b""
        plan.files = [os.fsencode("\0".join(options) + "\0"), seccomp.assemble(*seccomp.ALWAYS, *network), *copied]
        plan.argv = [self._program, "--args", "3", "--seccomp", "4", "--", *plan.argv]
        plan.env = {}


def _is_worth_copying(path: str, view: View) -> bool:
    """Bubblewrap reads the whole mount table again for each mount, so a copy of a small system file is cheaper."""
    if view.rules[path] is not Access.SYSTEM or view.access(os.path.dirname(path)) is not Access.HIDDEN:
        return False
    return os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) <= _MAX_COPY


def _mounts(view: View, plan: Plan, copied: dict[str, str]) -> list[str]:
    # A folder that leads to a protected path becomes a mount point too, so that it cannot be renamed.
    pinned = dict.fromkeys(view.pinned(), Access.WRITE)
    # Every tmpfs ends up read-only, or its files would be memory beyond the limit. Semaphores need a /dev/shm.
    steps = [("/proc", ["--proc", "/proc"]), ("/dev", ["--dev", "/dev", "--bind", plan.scratch, "/dev/shm"])]
    sealed = ["/proc", *(path for path in ("/dev", "/") if path not in view.rules)]
    for path, access in (pinned | view.rules).items():
        if path in copied:
            steps.append((path, ["--file", copied[path], path]))
        elif access is not Access.HIDDEN:
            steps.append((path, ["--bind" if access is Access.WRITE else "--ro-bind", path, path]))
        elif os.path.isdir(path):
            steps.append((path, ["--tmpfs", path]))
            sealed.append(path)
        else:
            steps.append((path, ["--ro-bind", os.devnull, path]))
    links = {link: to for link, to in view.links.items() if view.access(link) is Access.HIDDEN}
    steps += [(link, ["--symlink", to, link]) for link, to in links.items()]
    if plan.private_tmp:
        steps.append(("/tmp", ["--bind", plan.private_tmp, "/tmp"]))
        # The way to a path in /tmp stays read-only, so a write beside that path fails and is not silently lost.
        ways = {"/".join(path.split("/")[:3]) for path, _ in steps if path.startswith("/tmp/")} - view.rules.keys()
        for way in sorted(ways - links.keys()):
            steps.append((way, ["--tmpfs", way]))
            sealed.append(way)
    return [
        *(word for _, words in sorted(steps, key=lambda mount: mount[0]) for word in words),
        *(word for path in sealed for word in ("--remount-ro", path)),
    ]
