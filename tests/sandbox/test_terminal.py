"""Conformance: commands on a pseudo-terminal, confined or not."""

import os
import select
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest

pytestmark = pytest.mark.parametrize("sandbox", ["bwrap", "restricted", "off"], indirect=True)


class Terminal:
    def __init__(self, master, process):
        self.master, self.process, self.unread = master, process, b""

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        """What came before the text."""
        while text.encode() not in self.unread:
            chunk = b""
            if select.select([self.master], [], [], 20)[0]:
                with suppress(OSError):
                    chunk = os.read(self.master, 4096)
            assert chunk, f"no {text!r} in {self.unread!r}"
            self.unread += chunk
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def status(self):
        return self.process.communicate(b"", 20).returncode


@pytest.fixture
def terminal(sandbox, profile):
    with ExitStack() as stack:

        def start(*argv, stdout=None, **env):
            master, slave = os.openpty()
            stack.callback(os.close, master)
            streams = {"stdin": slave, "stdout": stdout or slave, "stderr": slave}
            process = sandbox.spawn(argv, replace(profile, env=env), **streams, terminal=True)
            os.close(slave)
            return Terminal(master, stack.enter_context(process))

        yield start


def test_the_terminal_can_be_opened_by_name(terminal):
    shell = terminal("/bin/sh", "-c", "echo one > /dev/tty && echo two > /dev/stdout", PATH="/nowhere")
    assert shell.expect("two") == "one\r\n"
    assert shell.status() == 0


def test_ctrl_c_interrupts_the_command_and_not_its_sandbox(terminal):
    code = """
import time
try:
    print("ready")
    time.sleep(60)
except KeyboardInterrupt:
    raise SystemExit(int(input("status?")))
"""
    program = terminal(sys.executable, "-S", "-c", code)
    program.expect("ready")
    program.type("\x03")
    program.expect("status?")
    program.type("7\n")
    assert program.status() == 7


def test_a_shell_has_job_control(terminal):
    shell = terminal("bash", "--norc", "-i", PS1="ready>")
    assert "job control" not in shell.expect("ready>")
    shell.type("sh -c 'echo $((6 * 7)); exec cat'\n")
    shell.expect("42")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("kill -9 %1; wait -f %1; exit 5\n")
    assert shell.status() == 5


@pytest.mark.parametrize("kind", ["dumb", "xterm"])
def test_pythons_repl_answers(terminal, kind):
    repl = terminal(sys.executable, "-q", TERM=kind)
    repl.expect(">>>")
    repl.type("print(111 * 111); exit(3)\n")
    repl.expect("12321")
    assert repl.status() == 3


def test_a_password_is_not_echoed(terminal):
    program = terminal(sys.executable, "-S", "-c", "import getpass; print(getpass.getpass().upper())")
    assert program.expect("Password: ") == ""
    program.type("secret\n")
    assert "secret" not in program.expect("SECRET")


def test_a_kill_leaves_no_process_behind(terminal):
    # Every process holds stdout, so the end of that pipe proves that all of them are gone.
    family = "trap '' HUP; set -m; sleep 60 & setsid sleep 60 & (setsid sh -c 'sleep 60 & echo ready' &); wait"
    process = terminal("bash", "-c", family, stdout=subprocess.PIPE).process
    assert process.stdout.readline() == b"ready\n"
    with process.watch() as ending:
        assert select.select([ending], [], [], 0)[0] == []
        process.kill()
    assert (process.poll(), process.watch()) == (137, None)
    assert select.select([process.stdout], [], [], 20)[0] and process.stdout.read(1) == b""
