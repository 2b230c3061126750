"""Runs a command again and again in copies of a workspace, each time killed with SIGKILL one write later.

python dying.py WORKSPACE ARGUMENTS...     leaves WORKSPACE-0, WORKSPACE-1, ...; the last is of a whole run

Unless FORGE_TEST_SWEEP is set, it dies only before every third write.
"""

import os
import shutil
import signal
import sys
from importlib import import_module
from itertools import count

from forge.cli.verbs import dispatch

WRITES = {"create_blob", "create_commit", "write", "lock_ref", "set_target", "fsync", "replace", "unlink", "rmdir"}
WRITERS = ("forge.store", "forge.workspace.restore", "forge_evolution.switching", "forge_evolution.recovery")


def die_before_write(left):
    def watch(frame, event, function):
        nonlocal left
        if event == "c_call":
            name, caller = function.__name__, frame
        elif event == "call":
            name, caller = frame.f_code.co_name, frame.f_back
        else:
            return
        if name in WRITES and caller.f_globals["__name__"].startswith(WRITERS) and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


def main(workspace, *arguments):
    import_module(f"forge_evolution.cli.{arguments[0]}")
    steps, status = count(step=1 if os.environ.get("FORGE_TEST_SWEEP") else 3), -signal.SIGKILL
    while status == -signal.SIGKILL:
        step = next(steps)
        copy = shutil.copytree(workspace, f"{workspace}-{step}")
        if (child := os.fork()) == 0:
            os.chdir(copy)
            die_before_write(step)
            os._exit(dispatch(list(arguments), "forge_evolution.cli"))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
