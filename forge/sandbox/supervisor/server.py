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

from . import command, tree
from .plan import KILLED, NOT_STARTED, READ, USE_DEVICE, Plan

if sys.platform == "linux":
    from . import broker, kernel
    from .gap import Gap, spare_files

MAX_PROCESSES = 1024


def serve() -> None:
    """Keeps one supervisor forked ahead, which takes the next request from stdin itself."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests = socket.socket(fileno=0)
    requests.setblocking(True)
    while True:
        taken, spare = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                _Supervisor(spare).serve(requests)
            finally:
                os._exit(0)
        os.close(spare)
        # The pipe closes when the supervisor is in use, or has been killed. A byte means that Forge is gone.
        if os.read(taken, 1):
            return
        os.close(taken)


class _Supervisor:
    def __init__(self, spare: int) -> None:
        self._spare = open(spare, "wb", buffering=0)  # noqa: SIM115
        self._gap: Gap | None = None
        os.setsid()  # a spawned command shares this session, since portable builds of Python cannot give it its own
        self._exits, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def serve(self, requests: socket.socket) -> None:
        """A request is four descriptors: a lifeline, on which the plan follows, and the command's three streams."""
        if not (fds := socket.recv_fds(requests, 1, 4)[1]):
            self._spare.write(b".")
            return
        for number, fd in enumerate(fds[1:]):
            os.dup2(fd, number)
            os.close(fd)
        lifeline = socket.socket(fileno=fds[0])
        lifeline.setblocking(True)
        lifeline.set_inheritable(False)
        plan = _receive(lifeline)
        status = NOT_STARTED
        made = []
        try:
            try:
                for folder in filter(None, (plan.scratch, plan.private_tmp)):
                    os.mkdir(folder, 0o700)
                    made.append(folder)
                status = self._watch(plan, lifeline, *self._start(plan))
            finally:
                self._spare.close()
                tree.kill()
                if made:
                    _remove(made.pop(0))
        except Exception as error:
            command.say(str(error))
        try:
            os.close(2)  # Forge may be waiting for the end of this stream too
            lifeline.send(bytes([status]))
            os.sched_yield()  # Forge has probably been woken on this processor
        finally:
            # Afterwards, because the mount points in it are slow to remove and no caller knows its name.
            for folder in made:
                _remove(folder)

    def _start(self, plan: Plan) -> command.Started:
        if sys.platform == "linux":
            kernel.adopt_orphans()
        if plan.files:
            pid, listener = command.spawn(plan)
        else:
            pid, listener = command.fork(plan, self._rules(plan) if plan.landlock else None)
        # Only now, so that forking the next supervisor does not hold up this command.
        self._spare.close()
        # Holding the command's input or output open would hide their end from Forge.
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        if listener:
            # The broker acts for the command, so it must not be able to do more than the command's user.
            kernel.drop_capabilities()
            if self._gap:
                kernel.take_turns(*listener)
        return pid, listener

    def _rules(self, plan: Plan) -> kernel.Ruleset:
        ruleset = kernel.Ruleset(plan.network)
        for path, rights in plan.landlock:
            ruleset.grant_path(path, rights)
        if plan.terminal:
            ruleset.grant(0, USE_DEVICE)  # where /dev/stdout then leads
        if plan.pinned:
            spares = spare_files(plan)
            for spare in spares:
                ruleset.grant(spare, READ)
            self._gap = Gap(plan, ruleset.granted, spares)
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
