"""A sandboxed `true` as a tool call, beside bare bubblewrap and `codex sandbox`.

python -m tests.benchmarks.commands [--codex PROGRAM]
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from forge import ForgeEnvironment
from forge.sandbox.profile import LINUX_SYSTEM, Access, View
from forge.tools.boundary import Boundary
from forge.workspace.layout import Workspace
from tests.benchmarks.timing import Cost, side_by_side
from tests.tools.conftest import furnish


def timed(act, times=10):
    """Several in a row, so that no contender gets work done while another takes its turn."""

    def measure():
        start = time.perf_counter()
        for _ in range(times):
            act()
        return Cost((time.perf_counter() - start) / times, 0)

    return measure


def same_paths(root):
    """Mounts for what a tool's command is shown beyond the floor's. This explains the cost; it is not the floor."""
    project = Workspace(root)
    profile = Boundary.of(root, project, project.config()).profile(str(root))
    kinds = {Access.WRITE: "--bind", Access.READ: "--ro-bind", Access.SYSTEM: "--ro-bind"}
    rules = View(profile, [path for path in LINUX_SYSTEM if path.startswith("/etc/")], root).rules
    mounts = ([kinds[access], path, path] if access in kinds else ["--tmpfs", path] for path, access in rules.items())
    return [word for mount in mounts for word in mount]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--codex")
    codex = parser.parse_args().codex
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        root = furnish(Path(folder))

        def program(*argv):
            return timed(lambda: subprocess.run(argv, cwd=root, check=True, capture_output=True))

        def tool(backend, worker=None):
            runtime = stack.enter_context(ForgeEnvironment(root, sandbox_policy=backend).runtime(worker))

            def call():
                result = runtime.call_tool("shell_command", {"command": "true"})
                assert not result.is_error, result.content

            call()
            return timed(call)

        system = [word for path in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)]
        bare = ["bwrap", "--unshare-all", "--die-with-parent", *system, "--proc", "/proc", "--dev", "/dev"]
        contenders = {
            "bare bubblewrap": program(*bare, "--bind", root, root, "bash", "-c", "true"),
            "bubblewrap, the same paths": program(*bare, *same_paths(root), "bash", "-c", "true"),
            "Forge, bwrap": tool("bwrap"),
            "Forge, bwrap, in a worker": tool("bwrap", "isolated"),
            "Forge, restricted": tool("restricted"),
        }
        if codex:
            contenders["codex sandbox"] = program(codex, "sandbox", "--", "bash", "-c", "true")
        costs = side_by_side(contenders, 21)
    print(f"load average {os.getloadavg()[0]:.1f}")
    for name, cost in costs.items():
        print(f"{name:28}{cost.seconds * 1000:7.2f} ms {cost.seconds / costs['bare bubblewrap'].seconds:6.2f}x")


if __name__ == "__main__":
    main()
