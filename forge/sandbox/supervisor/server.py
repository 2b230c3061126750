"""The fork server, and the life of one supervisor."""

import fcntl
import marshal
import os
import resource
import select
import signal
import socket
import sys
import termios
import time

from . import tree
from .plan import KILLED, NOT_STARTED, USE_DEVICE, Plan

if sys.platform == "linux":
    from . import broker, kernel

MAX_PROCESSES = 1024


def serve() -> None:
    """Each request on stdin is four descriptors: a lifeline and the command's three streams."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    requests.setblocking(True)
    while fds := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            try:
                for number, fd in enumerate(fds[1:]):
                    os.dup2(fd, number)
                    os.close(fd)
                _supervise(socket.socket(fileno=fds[0]))
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


def _supervise(lifeline: socket.socket) -> None:
    lifeline.setblocking(True)
    lifeline.set_inheritable(False)
    plan = Plan.__new__(Plan)
    vars(plan).update(marshal.load(lifeline.makefile("rb")))
    status = NOT_STARTED
    try:
        os.mkdir(plan.scratch, 0o700)
        try:
            status = _run(plan, lifeline)
        finally:
            tree.kill()
            _remove(plan.scratch)
    except Exception as error:
        _say(str(error))
    lifeline.send(bytes([status]))


def _run(plan: Plan, lifeline: socket.socket) -> int:
    exits, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    command, listener = _start(plan)
    events = select.poll()
    for fd in (lifeline.fileno(), exits, *listener):
        events.register(fd, select.POLLIN)
    next_check = time.monotonic() + tree.CHECK_SECONDS
    while True:
        for fd, event in events.poll(max(0, next_check - time.monotonic()) * 1000):
            if fd == lifeline.fileno():
                return KILLED
            if fd == exits:
                os.read(exits, 4096)
                if (status := tree.reap(command)) is not None:
                    return status
            elif event & select.POLLIN:
                broker.answer(fd, plan)
            else:
                events.unregister(fd)
        if time.monotonic() >= next_check:
            if excess := tree.excess(plan.memory_mb, MAX_PROCESSES):
                _say(f"killed for using more than {excess}")
                return KILLED
            next_check = time.monotonic() + tree.CHECK_SECONDS


def _start(plan: Plan) -> tuple[int, list[int]]:
    """The command's pid, and the descriptor on which its brokered calls arrive if it has any."""
    if sys.platform == "linux":
        kernel.adopt_orphans()
    ours, theirs = socket.socketpair()
    if (command := os.fork()) == 0:
        try:
            _become(plan, theirs)
        except Exception as error:
            _say(str(error))
        finally:
            os._exit(NOT_STARTED)
    theirs.close()
    # Holding the command's input or output open would hide their end from Forge.
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    if not plan.seccomp:
        return command, []
    # The broker acts for the command, so it must not be able to do more than the command's user.
    kernel.drop_capabilities()
    return command, socket.recv_fds(ours, 1, 1)[1]


def _become(plan: Plan, supervisor: socket.socket) -> None:
    os.setsid()
    if plan.terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.chdir(plan.cwd)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    if sys.platform == "linux":
        kernel.be_expendable()
        if plan.landlock:
            terminal = [(os.ttyname(0), USE_DEVICE)] if plan.terminal else []  # where /dev/stdout then leads
            kernel.apply_landlock(plan.landlock + terminal, plan.network)
            kernel.drop_capabilities()
        if plan.seccomp:
            socket.send_fds(supervisor, [b"."], [kernel.apply_seccomp(plan.seccomp)])
        for fd, content in enumerate(plan.files, start=3):
            file = kernel.call("memfd_create", b"forge", 1)  # portable builds of Python lack os.memfd_create
            os.pwrite(file, content, 0)
            os.set_inheritable(os.dup2(file, fd), True)
    # Not execvpe, which imports a module that may be out of reach by now.
    reason = None
    for folder in [""] if "/" in plan.argv[0] else plan.env["PATH"].split(":"):
        try:
            os.execve(os.path.join(folder, plan.argv[0]), plan.argv, plan.env)
        except OSError as error:
            reason = error.strerror
    _say(f"cannot run {plan.argv[0]}: {reason}")


def _remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:
        # Unlike shutil.rmtree, these cope with any depth and with folders whose permissions were taken away.
        script = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
        quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", script, scratch], {}, file_actions=quiet), 0)


def _say(message: str) -> None:
    """On the command's stderr, unless that is full: the supervisor never waits for Forge."""
    if select.select([], [2], [], 0)[1]:
        os.write(2, os.fsencode(f"sandbox: {message}\n")[: select.PIPE_BUF])
