"""Conformance: lifetimes, limits, streams and ordinary programs."""

import os
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import forge

# Every process of the family holds stdout, so the end of that pipe proves that all of them are gone.
FAMILY = "sleep 60 & setsid sleep 60 & (setsid sh -c 'sleep 60 & echo $HOME' &)"


def ends(pipe, seconds):
    return bool(select.select([pipe], [], [], seconds)[0]) and pipe.read(1) == b""


def ended_already(pipe, sandbox):
    # The fork server holds a command's streams until it takes its next request.
    assert sandbox.probe() is None
    return ends(pipe, 0)


def test_kill_ends_the_whole_family_and_removes_scratch(sandbox, profile):
    process = sandbox.spawn(["sh", "-c", f"{FAMILY}; wait"], profile)
    scratch = process.stdout.readline().strip()
    assert os.path.isdir(scratch) and process.poll() is None
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: process.kill(), range(4)))
    assert ended_already(process.stdout, sandbox)
    assert process.poll() == 137
    assert not os.path.exists(scratch)


def test_a_normal_exit_ends_the_whole_family(sandbox, profile):
    with sandbox.spawn(["sh", "-c", f"{FAMILY}; read line; exit 3"], profile) as process:
        process.stdout.readline()
        process.stdin.close()
        assert ends(process.stdout, 20)
        assert process.communicate(b"", 20).returncode == 3


def test_killing_during_start_up_leaves_nothing(sandbox, profile):
    for step in range(20):
        with sandbox.spawn(["sleep", "60"], profile) as process:
            time.sleep(step / 2000)
            process.kill()
            assert ended_already(process.stdout, sandbox)


def test_a_process_that_keeps_forking_into_new_sessions_is_caught(sandbox, profile):
    code = """
import os, time
if os.fork():
    time.sleep(60)
for step in range(20_000):
    if os.fork():
        os._exit(0)
    os.setsid()
    if step == 20:
        os.write(1, b"running\\n")
os.write(1, b"got away\\n")
"""
    with sandbox.spawn([sys.executable, "-S", "-c", code], profile) as process:
        assert process.stdout.readline() == b"running\n"
        process.kill()
        assert ended_already(process.stdout, sandbox)


def test_the_family_dies_when_forge_is_killed(sandbox):
    code = f"""
import sys, time, pathlib
sys.path.insert(0, {str(Path(forge.__file__).parent.parent)!r})
from forge.sandbox import Profile, select
profile = Profile(pathlib.Path("/usr"))
process = select({sandbox.name!r}).spawn(["sh", "-c", {FAMILY + "; wait"!r}], profile, stdout=None)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, bufsize=0) as parent:
        scratch = parent.stdout.readline().strip()
        assert os.path.isdir(scratch)
        parent.kill()
        assert ends(parent.stdout, 20)
    deadline = time.monotonic() + 20
    while os.path.exists(scratch):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_command_outlives_the_thread_that_started_it(sandbox, profile):
    def start():
        process = sandbox.spawn(["sh", "-c", "echo ready; cat"], profile)
        process.stdout.readline()
        return process

    with ThreadPoolExecutor() as threads:
        process = threads.submit(start).result()
    assert process.communicate(b"alive", 20).stdout == b"alive"


@pytest.mark.parametrize("stop", ["kill", "__exit__"])
def test_communicate_returns_when_another_thread_stops_the_command(sandbox, profile, stop):
    process = sandbox.spawn(["sh", "-c", "cat > started; sleep 60"], profile)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(process.communicate, b"x", 60)
        while not waiting.done() and not (profile.cwd / "started").exists():
            time.sleep(0.005)
        getattr(process, stop)()
        assert (waiting.result(20).returncode, waiting.result().timed_out) == (137, False)


# For the calls that portable builds of Python leave out of `os`.
LIBC = """
import ctypes
libc = ctypes.CDLL(None)
def require(success):
    if not success:
        raise OSError
"""


def test_outside_processes_cannot_be_signalled_or_slowed(allowed):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        pid = bystander.pid
        attempts = [
            f"os.kill({pid}, 9)",
            f"require(libc.syscall(424, libc.syscall(434, {pid}, 0), 9, 0, 0) == 0)",  # pidfd_send_signal, pidfd_open
            f"import resource; resource.prlimit({pid}, resource.RLIMIT_NOFILE, (1, 1))",
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
        ]
        assert allowed(attempts, LIBC) == []
        assert bystander.poll() is None


def test_a_timeout_ends_a_command_that_closed_its_streams_and_ignores_signals(sandbox, profile):
    process = sandbox.spawn(["sh", "-c", "trap '' TERM INT; echo ready; exec <&- >&- 2>&-; sleep 60"], profile)
    assert process.stdout.readline() == b"ready\n"
    done = process.communicate(b"", 0.1)
    assert (done.returncode, done.timed_out, done.overflowed) == (137, True, False)


def test_a_timeout_holds_when_the_input_is_never_read(sandbox, profile):
    assert sandbox.run(["sleep", "60"], profile, input=bytes(2**22), timeout=0.1).timed_out


@pytest.mark.parametrize(("script", "stream"), [("yes", "stdout"), ("yes >&2", "stderr")])
def test_endless_output_is_cut_off(sandbox, profile, script, stream):
    done = sandbox.run(["sh", "-c", script], profile, timeout=30, max_output=1000)
    assert (getattr(done, stream), done.overflowed, done.timed_out) == (b"y\n" * 500, True, False)


def test_output_of_exactly_the_limit_arrives_whole(sandbox, profile):
    data = os.urandom(2**22)
    done = sandbox.run(["cat"], profile, input=data, timeout=30, max_output=len(data))
    assert (done.returncode, done.overflowed, done.stdout == data) == (0, False, True)


@pytest.mark.parametrize(
    "hog",
    [
        "data = b'x' * (100 << 20)",
        "data = mmap.mmap(-1, 100 << 20)\nfor _ in range(100): data.write(b'x' * 2**20)",
        "os.fork(); os.fork(); data = b'x' * (25 << 20)",
        "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); data = b'x' * (100 << 20)",  # PR_SET_DUMPABLE
    ],
    ids=["heap", "shared", "spread over processes", "closed to inspection"],
)
def test_memory_is_limited(python, hog):
    done = python(f"import mmap, os, time\n{hog}\ntime.sleep(60)", memory_mb=64)
    assert (done.returncode, done.timed_out) == (137, False)
    assert b"more than 64 MB of memory" in done.stderr


def test_reserved_and_shared_pages_are_not_charged_as_used(python):
    code = """
import mmap, os, time
reserved = [mmap.mmap(-1, 2**28, flags=mmap.MAP_PRIVATE) for _ in range(16)]
data = b'x' * (30 << 20)
os.fork(); os.fork()
time.sleep(0.2)
"""
    assert python(code, memory_mb=64).returncode == 0


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(['true'], start_new_session=True)",
        "[os.waitpid(pid, 0) for pid in [os.fork() or os._exit(0) for _ in range(3)]]",
    ],
    ids=["vfork", "fork"],
)
def test_short_lived_children_are_not_charged_for_their_parents_memory(python, start):
    code = f"""
import os, subprocess, time
data = b'x' * (40 << 20)
end = time.monotonic() + 0.5
while time.monotonic() < end:
    {start}
"""
    done = python(code, memory_mb=64)
    assert (done.returncode, done.stderr) == (0, b"")


def test_memory_cannot_be_parked_where_it_is_not_counted(allowed):
    attempts = [
        "require(libc.memfd_create(b'parked', 0) >= 0)",
        "os.open('/dev', os.O_TMPFILE | os.O_RDWR)",
        "os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR); require(not os.path.samefile('/dev/shm', os.environ['HOME']))",
        "require(libc.shmctl(libc.shmget(0, 4096, 0o600), 0, None) == 0)",  # creates a segment and removes it
    ]
    assert allowed(attempts, LIBC) == []


def test_the_number_of_processes_is_limited(sandbox, profile):
    script = "mkfifo idle; for i in $(seq 1100); do read line <> idle & done; wait"
    done = sandbox.run(["sh", "-c", script], profile, timeout=30)
    assert (done.returncode, done.stderr) == (137, b"sandbox: killed for using more than 1024 processes\n")


def test_a_socket_serves_as_both_streams_of_a_warm_worker(sandbox, profile):
    ours, theirs = socket.socketpair()
    with ours, theirs, sandbox.spawn(["cat"], profile, stdin=theirs.fileno(), stdout=theirs, stderr=subprocess.DEVNULL):
        for message in (b"one", b"two"):
            ours.sendall(message)
            assert ours.recv(3) == message


def test_streams_can_be_merged_and_opened_by_name(sandbox, profile):
    script = "echo out > /dev/stdout; echo err > /dev/stderr; echo lost > /dev/null"
    process = sandbox.spawn(["sh", "-c", script], profile, stderr=subprocess.STDOUT)
    assert process.communicate(b"", 30).stdout == b"out\nerr\n"


def test_failures_are_reported_as_a_shell_would(sandbox, profile):
    assert sandbox.run(["sh", "-c", "kill -TERM $$"], profile, timeout=30).returncode == 143
    absent = sandbox.run(["no-such-program"], profile, timeout=30)
    assert absent.returncode != 0
    assert b"no-such-program: No such file" in absent.stderr


def test_a_program_is_found_on_the_profiles_path(sandbox, profile):
    (profile.cwd / "greet").write_text("#!/bin/sh\nyes hello | head -1")
    (profile.cwd / "greet").chmod(0o755)
    done = sandbox.run(["greet"], replace(profile, env={"PATH": f"/usr/bin:/bin:{profile.cwd}"}), timeout=30)
    assert (done.stdout, done.stderr) == (b"hello\n", b"")


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
def test_multiprocessing_has_its_semaphores_under_bubblewrap(python):
    done = python("import multiprocessing; print(multiprocessing.get_context('fork').Lock().acquire())")
    assert done.stdout == b"True\n", done.stderr


def test_ordinary_python_works(python):
    done = python("""
import asyncio, getpass, shutil, ssl, subprocess, sys, tempfile
ssl.create_default_context()
getpass.getuser()
with tempfile.TemporaryDirectory() as folder:
    shutil.copytree("../shelf", folder + "/copy")
async def main():
    child = await asyncio.create_subprocess_exec(sys.executable, "-S", "-c", "print(1)", start_new_session=True)
    await child.wait()
    await asyncio.to_thread(subprocess.run, "echo 2", shell=True)
asyncio.run(main())
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1\n2\n", b"")
