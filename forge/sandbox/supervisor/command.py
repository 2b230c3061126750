"""Starting the command's first process, on this process's streams."""

import _thread
import fcntl
import os
import select
import signal
import socket
import sys
import termios
from contextlib import ExitStack

from .plan import NOT_STARTED, READ, Plan

if sys.platform == "linux":
    from . import kernel

_IGNORED_HERE = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

Started = tuple[int, list[int]]
"""The pid, and the descriptor on which brokered calls arrive if there are any."""


def fork(plan: Plan, ruleset: kernel.Ruleset | None) -> Started:
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            _become(plan, theirs, ruleset)
        except Exception as error:
            say(str(error))
        finally:
            os._exit(NOT_STARTED)
    theirs.close()
    with ours:
        return pid, socket.recv_fds(ours, 1, 1)[1]


def spawn(plan: Plan, held: ExitStack) -> Started:
    """For bubblewrap, which confines the command itself. It saves copying this interpreter.

    A filter binds only the thread that sets it and what that thread starts, so the broker stays free of it.
    """
    actions: list[tuple[int | str, ...]] = []
    for fd, content in enumerate(plan.files, start=3):
        if isinstance(content, str):
            actions.append((os.POSIX_SPAWN_OPEN, fd, content, os.O_RDONLY, 0))
            continue
        file = kernel.call("memfd_create", b"forge", 1)  # portable builds of Python lack os.memfd_create
        held.callback(os.close, file)
        os.pwrite(file, content, 0)
        clear = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3 + len(plan.files))
        held.callback(os.close, clear)
        actions.append((os.POSIX_SPAWN_DUP2, clear, fd))
    outcome: list[Started | Exception] = []
    done, ended = _thread.allocate_lock(), _thread.allocate_lock()

    def start() -> None:
        try:
            listener = [kernel.apply_seccomp(plan.seccomp, uninterrupted=False)] if plan.seccomp else []
            pid = os.posix_spawn(
                plan.argv[0], plan.argv, plan.env, file_actions=actions, setpgroup=0, setsigdef=_IGNORED_HERE
            )
            outcome.append((pid, listener))
        except Exception as error:
            outcome.append(error)
        done.release()
        ended.acquire()  # bubblewrap dies with the thread that started it

    done.acquire()
    ended.acquire()
    held.callback(ended.release)
    usual = kernel.set_oom_score(kernel.FIRST_TO_GO)
    _thread.start_new_thread(start, ())
    done.acquire()
    kernel.set_oom_score(usual)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def say(message: str) -> None:
    """On the command's stderr, unless that is full: the supervisor never waits for Forge."""
    if select.select([], [2], [], 0)[1]:
        os.write(2, os.fsencode(f"sandbox: {message}\n")[: select.PIPE_BUF])


def _become(plan: Plan, supervisor: socket.socket, ruleset: kernel.Ruleset | None) -> None:
    os.setsid()
    if plan.terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(plan.cwd)
    for number in _IGNORED_HERE:
        signal.signal(number, signal.SIG_DFL)
    if sys.platform == "linux":
        kernel.die_with_parent()
        kernel.set_oom_score(kernel.FIRST_TO_GO)
        if ruleset:
            ruleset.grant_path(f"/proc/{os.getpid()}", READ)
            ruleset.enforce()
            kernel.drop_capabilities()
        if plan.seccomp:
            socket.send_fds(supervisor, [b"."], [kernel.apply_seccomp(plan.seccomp, uninterrupted=True)])
    # Not execvpe, which imports a module that may be out of reach by now.
    reason = None
    for folder in [""] if "/" in plan.argv[0] else plan.env["PATH"].split(":"):
        try:
            os.execve(os.path.join(folder, plan.argv[0]), plan.argv, plan.env)
        except OSError as error:
            reason = error.strerror
    say(f"cannot run {plan.argv[0]}: {reason}")
