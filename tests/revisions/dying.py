"""Kills a real process at a chosen write."""

import itertools
import os
import signal
import traceback
import warnings

import forge

_WRITES = ("fsync", "rename", "replace", "unlink", "mkdir", "rmdir", "symlink", "fchmod")


def killed(root, after, action):
    """Runs `action` on a Workspace in a child that dies just after its write number `after`. False if it finished."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            workspace, count = forge.Workspace(root), itertools.count()
            for name in _WRITES:
                setattr(os, name, _counting(getattr(os, name), count, after))
            action(workspace)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def _counting(call, count, after):
    def counted(*arguments, **settings):
        result = call(*arguments, **settings)
        if next(count) == after:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return counted
