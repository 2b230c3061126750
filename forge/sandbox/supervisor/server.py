"""The fork server, and the life of one supervisor."""

import array  # noqa: F401  (socket imports it on first use, which would be once in every supervisor)
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import ExitStack, nullcontext

from . import command, tree
from .plan import KILLED, NOT_STARTED, READ, USE_DEVICE, Plan

if sys.platform == "linux":
    from . import broker, kernel
    from .gap import Gap, Spares

MAX_PROCESSES = 1024
_KEEP_FILES_MS = 10_000


def serve() -> None:
    """Keeps one supervisor forked ahead, which Forge hires through stdin."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hiring = socket.socket(fileno=0)
    hiring.setblocking(True)
    while True:
        taken, spare = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                _Supervisor(spare).serve(hiring)
            finally:
                os._exit(0)
        os.close(spare)
        # The pipe closes when the supervisor is in use, or has been killed. A byte means that Forge is gone.
        if os.read(taken, 1):
            return
        os.close(taken)


class _Supervisor:
    """Runs one command at a time. It stays for the next, since a fresh fork pays for every page that it touches."""

    def __init__(self, spare: int) -> None:
        self._spare = open(spare, "wb", buffering=0)  # noqa: SIM115
        self._gap: Gap | None = None
        self._files: Spares | None = None
        self._null = os.open(os.devnull, os.O_RDWR)
        os.setsid()  # a spawned command shares this session, since portable builds of Python cannot give it its own
        self._exits, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def serve(self, hiring: socket.socket) -> None:
        """Takes a socket from `hiring`, and on it requests. Each is four descriptors: a lifeline, on which the plan
        follows, and the command's three streams."""
        if not (fds := socket.recv_fds(hiring, 1, 1)[1]):
            self._spare.write(b".")
            return
        os.dup2(self._null, hiring.detach())
        requests = _adopt(fds[0])
        while requests.fileno() >= 0 and (fds := socket.recv_fds(requests, 1, 4)[1]):
            for number, fd in enumerate(fds[1:]):
                os.dup2(fd, number)
                os.close(fd)
            with _adopt(fds[0]) as lifeline, ExitStack() as afterwards:
                status = self._run(_receive(lifeline), lifeline, afterwards)
                if status == NOT_STARTED or (self._gap and self._gap.busy()):
                    requests.close()  # retire, since the next command must meet nothing of this one
                self._gap = None
                for number in range(3):
                    os.dup2(self._null, number)  # Forge may be waiting for the end of these streams too
                lifeline.send(bytes([status]))
                os.sched_yield()  # Forge has probably been woken on this processor
            if self._files and requests.fileno() >= 0 and not _readable(requests, _KEEP_FILES_MS):
                self._files.release()  # open files would keep the workspace's disk from being unmounted

    def _run(self, plan: Plan, lifeline: socket.socket, afterwards: ExitStack) -> int:
        status = NOT_STARTED
        try:
            with ExitStack() as held:
                os.mkdir(plan.scratch, 0o700)
                held.callback(_remove, plan.scratch)
                if plan.private_tmp:
                    os.mkdir(plan.private_tmp, 0o700)
                    # The mount points in it are slow to remove, and no caller knows its name.
                    afterwards.callback(_remove, plan.private_tmp)
                try:
                    pid, listener = self._start(plan, held)
                    # The broker acts for the command, so it must not be able to do more than the command's user.
                    with kernel.without_capabilities() if listener else nullcontext():
                        status = self._watch(plan, lifeline, pid, listener)
                finally:
                    self._spare.close()
                    tree.kill()
        except Exception as error:
            command.say(str(error))
        return status

    def _start(self, plan: Plan, held: ExitStack) -> command.Started:
        if sys.platform == "linux":
            kernel.adopt_orphans()
        if plan.files:
            pid, listener = command.spawn(plan, held)
        else:
            pid, listener = command.fork(plan, self._rules(plan, held) if plan.landlock else None)
        # Only now, so that forking the next supervisor does not hold up this command.
        self._spare.close()
        # Holding the command's input or output open would hide their end from Forge.
        os.dup2(self._null, 0)
        os.dup2(self._null, 1)
        for fd in listener:
            held.callback(os.close, fd)
            if self._gap:
                kernel.take_turns(fd)
        return pid, listener

    def _rules(self, plan: Plan, held: ExitStack) -> kernel.Ruleset:
        ruleset = kernel.Ruleset(plan.network)
        held.callback(ruleset.close)
        for path, rights in plan.landlock:
            ruleset.grant_path(path, rights)
        if plan.terminal:
            ruleset.grant(0, USE_DEVICE)  # where /dev/stdout then leads
        if plan.pinned:
            self._files = self._files or Spares()
            for file in self._files.refill(plan.unreadable_gaps):
                ruleset.grant(file, READ)
            self._gap = Gap(plan, ruleset.granted, self._files)
            # The broker takes on the command's mask.
            os.umask(mask := os.umask(0))
            held.callback(os.umask, mask)
        return ruleset

    def _watch(self, plan: Plan, lifeline: socket.socket, pid: int, listener: list[int]) -> int:
        events = select.poll()
        for fd in (lifeline.fileno(), self._exits, *listener):
            events.register(fd, select.POLLIN)
        next_check = time.monotonic() + tree.CHECK_SECONDS
        while True:
            for fd, event in events.poll(max(0, next_check - time.monotonic()) * 1000):
                if fd == lifeline.fileno():
                    return KILLED
                if fd == self._exits:
                    os.read(fd, 4096)
                    if (status := tree.reap(pid)) is not None:
                        return status
                elif event & select.POLLIN:
                    broker.answer(fd, plan, self._gap)
                else:
                    events.unregister(fd)
            if time.monotonic() >= next_check:
                if excess := tree.excess(plan.memory_mb, MAX_PROCESSES):
                    command.say(f"killed for using more than {excess}")
                    return KILLED
                next_check = time.monotonic() + tree.CHECK_SECONDS


def _adopt(fd: int) -> socket.socket:
    connection = socket.socket(fileno=fd)
    connection.setblocking(True)
    connection.set_inheritable(False)
    return connection


def _readable(connection: socket.socket, milliseconds: int) -> bool:
    events = select.poll()
    events.register(connection, select.POLLIN)
    return bool(events.poll(milliseconds))


def _receive(lifeline: socket.socket) -> Plan:
    size = int.from_bytes(lifeline.recv(4, socket.MSG_WAITALL))
    plan = Plan.__new__(Plan)
    vars(plan).update(marshal.loads(lifeline.recv(size, socket.MSG_WAITALL)))
    return plan


def _remove(folder: str) -> None:
    try:
        for name in os.listdir(folder):
            os.rmdir(f"{folder}/{name}")  # mount points, which are all that most commands leave
        os.rmdir(folder)
    except OSError:
        # Unlike shutil.rmtree, these cope with any depth and with folders whose permissions were taken away.
        script = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
        quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", script, folder], {}, file_actions=quiet), 0)
