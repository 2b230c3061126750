"""The profile and the process listing that macOS would use. Nothing here runs sandbox-exec."""

import os
import shutil
import subprocess

import pytest

from forge.sandbox import Profile
from forge.sandbox.profile import View
from forge.sandbox.seatbelt import Seatbelt
from forge.sandbox.supervisor import tree
from forge.sandbox.supervisor.plan import Plan


def generate(profile, scratch):
    plan = Plan(["program", "-x"], {}, str(profile.cwd), str(scratch), 1, list(profile.ports))
    Seatbelt().confine(plan, View(profile, (), scratch))
    program, option, text, *definitions = plan.argv[:-3]
    assert (program, option, plan.argv[-3:]) == ("/usr/bin/sandbox-exec", "-p", ["--", "program", "-x"])
    return text, {path: name for name, path in (word.removeprefix("-D").split("=", 1) for word in definitions)}


def test_everything_is_denied_but_the_listed_ports(tmp_path):
    text, _ = generate(Profile(tmp_path, readable=(tmp_path,), ports=(8123,)), tmp_path / "scratch")
    assert text.startswith("(version 1)\n(deny default)\n")
    assert text.count("(") == text.count(")")
    assert [line for line in text.splitlines() if "network" in line] == [
        '(allow network-outbound (remote tcp "localhost:8123"))'
    ]


def test_more_specific_paths_come_later_and_their_parents_keep_their_names(tmp_path):
    hidden, readable = tmp_path / "a/hidden", tmp_path / "a/hidden/venv"
    readable.mkdir(parents=True)
    text, names = generate(Profile(tmp_path, (readable,), (tmp_path,), (hidden,)), tmp_path / "scratch")
    rules = [
        f'(deny file-read* file-map-executable file-write* (subpath (param "{names[str(hidden)]}")))',
        f'(allow file-read* file-map-executable (subpath (param "{names[str(readable)]}")))',
        f'(deny file-write-unlink (literal (param "{names[str(tmp_path / "a")]}")))',
    ]
    positions = [text.index(rule) for rule in ["(allow file-write* (subpath", *rules]]
    assert positions == sorted(positions)


def test_paths_are_resolved_and_never_part_of_the_profile(tmp_path):
    folder = tmp_path / '")) (allow default) ;'
    folder.mkdir()
    (link := tmp_path / "link").symlink_to(folder)
    text, names = generate(Profile(link, readable=(link,)), tmp_path / "scratch")
    assert set(names) == {str(folder), str(tmp_path / "scratch")}
    assert "allow default" not in text


@pytest.mark.skipif(not shutil.which("/bin/ps"), reason="ps is not installed")
def test_the_listing_from_ps_holds_descendants_only():
    with subprocess.Popen(
        ["sh", "-c", "sh -c 'echo $$; read line'; :"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        grandchild = int(child.stdout.readline())
        sizes = tree._from_ps()
    assert sizes[child.pid] > 0 and sizes[grandchild] > 0
    assert os.getpid() not in sizes


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_command_with_a_terminal_may_control_one(tmp_path, terminal):
    plan = Plan(["program"], {}, str(tmp_path), str(tmp_path / "scratch"), 1, [])
    plan.terminal = terminal
    Seatbelt().confine(plan, View(Profile(tmp_path, readable=(tmp_path,)), (), tmp_path / "scratch"))
    assert ('(allow file-ioctl (regex #"^/dev/ttys' in plan.argv[2]) is terminal
