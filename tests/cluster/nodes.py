"""Real `forge worker` processes, on loopback or in network namespaces that the test makes."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.project import BIN

PASSPHRASE = "only for these tests, 0123456789"
ENV = {"FORGE_CLUSTER_PASSPHRASE": PASSPHRASE}
EVERYTHING = os.environ.get("FORGE_TEST_CLUSTER") == "all"
"""CI runs a slice of what is repeated."""


class Running:
    """A command that prints one line of JSON once it is ready. Leaving it checks that it stops cleanly."""

    def __init__(self, folder, *arguments, env=None, inside=(), forge=BIN / "forge"):
        folder.mkdir(parents=True, exist_ok=True)
        self.process = subprocess.Popen(
            [*inside, forge, *map(str, arguments), "--json"],
            cwd=folder,
            env={**os.environ, **ENV, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._said = None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        was_killed = self.process.poll() == -signal.SIGKILL
        self.process.terminate()
        try:
            _, complaints = self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        assert failure or was_killed or (self.process.returncode, complaints) == (0, ""), complaints

    @property
    def said(self):
        self._said = self._said or json.loads(self.process.stdout.readline())
        assert "error" not in self._said, self._said
        return self._said

    @property
    def address(self):
        return self.said["address"]

    def kill(self):
        self.process.kill()
        self.process.wait()


def worker(folder, *arguments, listen="127.0.0.1:0", **settings):
    return Running(folder, "worker", "--listen", listen, *arguments, **settings)


def eventually(look, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Network:
    """Hosts 1, 2, ... at 10.99.0.N, on a switch in a namespace of its own. None has a way to anything else."""

    def __init__(self, stack, hosts):
        self._stack = stack
        self._switch = self._namespace("unshare", "--user", "--map-root-user", "--net")
        self._hosts = {
            number: self._namespace(*self._enter(self._switch), "unshare", "--net") for number in range(1, hosts + 1)
        }
        script = ["link add switch type bridge", "link set switch up"]
        for number, pid in self._hosts.items():
            script += [f"link add p{number} type veth peer eth0 netns {pid}", f"link set p{number} master switch up"]
        self._ip(self._switch, *script)
        for number, pid in self._hosts.items():
            self._ip(pid, "link set lo up", f"address add 10.99.0.{number}/24 dev eth0", "link set eth0 up")

    def inside(self, host):
        return self._enter(self._hosts[host])

    def cut_off(self, host):
        """Its packets vanish, and nobody is told."""
        self._ip(self._switch, f"link set p{host} nomaster")

    def _namespace(self, *making):
        holder = subprocess.Popen(
            [*making, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._stack.enter_context(holder).stdout.readline(), "this machine allows no network namespace"
        return holder.pid

    def _enter(self, pid):
        return ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]

    def _ip(self, pid, *commands):
        env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        script = "\n".join(commands)
        subprocess.run([*self._enter(pid), "ip", "-batch", "-"], input=script, text=True, check=True, env=env)


@contextmanager
def network(hosts):
    with ExitStack() as stack:
        yield Network(stack, hosts)


def is_at_work(node):
    with suppress(psutil.Error):
        return any("host.py" in "".join(one.cmdline()) for one in psutil.Process(node.process.pid).children(True))


def running(argument):
    return [process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())]
