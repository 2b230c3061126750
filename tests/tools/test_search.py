import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import PurePosixPath

import psutil
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from forge import ForgeEnvironment
from forge.protocol.errors import Code
from forge.tools import ripgrep
from forge.tools.cancellation import Cancellation
from forge.tools.wildcards import Wildcards
from forge.workspace.tool_settings import ToolSettings
from tests.tools.conftest import HIDDEN


def plant(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def needles(root, *names):
    plant(root, dict.fromkeys(names, "needle\n"))


def lines(result, root):
    assert not result.is_error, result.content
    return result.content.replace(f"{root}/", "").split("\n")


@pytest.fixture
def grep(runtime, root):
    return lambda pattern, **more: lines(runtime.call_tool("Grep", {"pattern": pattern, **more}), root)


@pytest.fixture
def glob(runtime, root):
    return lambda pattern, **more: lines(runtime.call_tool("Glob", {"pattern": pattern, **more}), root)


def test_files_and_lines_are_found_in_order_without_the_ignored(call, root):
    needles(root, "b.py", ".dot/a.py", "build/c.py", "src/made.py", "src/skipped.py", ".git/d.py", "lib/.git/e.py")
    plant(root, {".gitignore": "build/\n/src/made.py\n", "src/.ignore": "skipped.py\n", "src/z.py": "hay\na needle\n"})
    assert call("Glob", pattern="**/*.py").content == f"{root}/.dot/a.py\n{root}/b.py\n{root}/src/z.py"
    found = call("Grep", pattern="ne+dle", glob="*.py")
    assert lines(found, root) == [".dot/a.py:1:needle", "b.py:1:needle", "src/z.py:2:a needle"]
    assert call("Grep", pattern="needle", path="src").content == f"{root}/src/z.py:2:a needle"


def test_nothing_hidden_or_outside_is_listed_searched_or_counted(call, root):
    plant(root, {f"{HIDDEN}/secret": "the key\n", "src/secret": "the key\n", "open/secret": "the door\n"})
    plant(root, {".ignore": "!secret\n!pri*\n!.git\n"})
    (root / "out").symlink_to(root.parent / "outside")
    (root / "secret").symlink_to(root / ".git/forge/secret")
    assert lines(call("Glob", pattern="**/secret"), root) == ["open/secret"]
    assert lines(call("Grep", pattern="the "), root) == ["open/secret:1:the door"]
    for path in ("out", "secret", "../outside", HIDDEN):
        assert call("Grep", pattern="the", path=path).code is Code.PERMISSION_DENIED
    assert call("Glob", pattern="*", path="out").code is Code.PERMISSION_DENIED


SWAP = """
import os
print(flush=True)
while True:
    for other in ("real", "to-outside", "real", "to-store"):
        os.rename(other, "swapped")
        os.rename("swapped", other)
"""


def test_a_folder_swapped_for_a_link_leads_nowhere(root, backend):
    # Many files, so that a swap falls between the listing of the folder and the opening of one of them.
    for folder, text in ((root / "area/real", "door"), (root.parent / "outside", "key"), (root / ".git/forge", "key")):
        plant(folder, {str(number): text for number in range(100)})
    (root / "area/to-outside").symlink_to(root.parent / "outside")
    (root / "area/to-store").symlink_to(root / ".git/forge")
    with (
        ForgeEnvironment(root, sandbox_policy=backend).runtime() as runtime,
        subprocess.Popen([sys.executable, "-c", SWAP], cwd=root / "area", stdout=subprocess.PIPE) as swapper,
    ):
        try:
            swapper.stdout.readline()
            for path in ["area", "area/swapped"] * 8:
                result = runtime.call_tool("Grep", {"pattern": "key", "path": path})
                assert result.is_error or result.structured["total"] == 0
        finally:
            swapper.kill()


def test_gitignore_holds_without_a_repository(tmp_path):
    plant(tmp_path, {".gitignore": "*.log\n", "a.log": "", "sub/b.log": "", "sub/c.txt": ""})
    with ForgeEnvironment(tmp_path).runtime() as runtime:
        assert lines(runtime.call_tool("Glob", {"pattern": "**"}), tmp_path) == [".gitignore", "sub/c.txt"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["a.py"]),
        ("./src/*", ["src/b.py", "src/c.js"]),
        ("src/**", ["src/b.py", "src/c.js", "src/deep/é.py"]),
        ("**/deep/?.py", ["src/deep/é.py"]),
        ("{src/*.{js,ts},[!b].py}", ["a.py", "src/c.js"]),
        ("*.none", ["(no matches)"]),
    ],
)
def test_glob_patterns(glob, root, pattern, expected):
    needles(root, "a.py", "src/b.py", "src/c.js", "src/deep/é.py")
    assert glob(pattern) == expected


@seed(6)
@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "?b", "[!a]", "*a*b"]), min_size=1, max_size=5),
    st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=5),
)
def test_patterns_mean_what_they_do_to_pathlib(parts, names):
    pattern, path = "/".join(parts), "/".join(names)
    assert Wildcards(pattern).matches(f"./{path}".encode()) == PurePosixPath(path).full_match(pattern)


def test_a_pattern_cannot_backtrack_for_ever(glob, root):
    needles(root, "a" * 200, "a/" * 40 + "a")
    assert glob("*a" * 30 + "*[b]") == glob("**/a/" * 20 + "[b]") == ["(no matches)"]


def test_filters_narrow_and_never_bring_back_the_ignored(grep, root):
    needles(root, "a.py", "a.js", "src/b.py", "src/b.log", "build/c.py")
    plant(root, {".gitignore": "*.log\nbuild\n"})

    def files(**filters):
        return grep("needle", output_mode="files_with_matches", **filters)

    assert files(glob="*") == ["a.js", "a.py", "src/b.py"]
    assert files(glob="*.log") == files(glob="build/**") == ["(no matches)"]
    assert files(glob="src/*.py") == files(type="py", glob="b.*") == ["src/b.py"]
    assert files(glob="!*.py") == files(include="*.js") == ["a.js"]
    assert files(path="src/b.log") == ["src/b.log"]
    assert files(path="build") == ["build/c.py"]


def test_the_first_results_come_with_true_totals(grep, glob, root):
    plant(root, {f"many/{number:04}": "needle\n" * 3 for number in range(1200)})
    names = [f"many/{number:04}" for number in range(1200)]
    assert glob("many/*") == [*names[:500], "(showing 500 of 1200 files)"]
    hits = [f"{name}:{line}:needle" for name in names for line in (1, 2, 3)]
    assert grep("needle") == [*hits[:200], "(showing 200 of 3600 matches)"]
    assert grep("needle", output_mode="count", head_limit=1) == ["many/0000:3", "(showing 1 of 1200 files)"]


def test_case_and_context(grep, root):
    plant(root, {"a": "1\nNeedle\n3\n4\n5\nneedle\n7\n", "b": "needle\n"})
    assert grep("NEEDLE", **{"-i": True, "-n": False}) == ["a:Needle", "a:needle", "b:needle"]
    assert grep("needle", **{"-B": 1}) == ["a-5-5", "a:6:needle", "--", "b:1:needle"]
    first = ["a-1-1", "a:2:Needle", "a-3-3", "(showing 1 of 3 matches)"]
    assert grep("needle", ignore_case=True, context=1, head_limit=1) == first


def test_context_is_bounded(grep, root):
    plant(root, {"a": ("needle\n" + "hay\n" * 99) * 50})
    assert grep("needle", context=200)[999:] == ["a-1000-hay", "(showing 10 of 50 matches)"]


def test_odd_files_and_names(grep, glob, root):
    plant(root, {"odd/crlf": "\ufeffneedle\r\nneedle", "odd/latin": b"\xe9 needle\n", "odd/binary": b"\0needle\n"})
    needles(root, "odd/two\nlines", os.fsdecode(b"odd/\xff"))
    os.mkfifo(root / "odd/pipe")
    expected = ["odd/crlf:1:needle", "odd/crlf:2:needle", "odd/latin:1:\ufffd needle"]
    assert grep("needle$") == [*expected, r"odd/two\nlines:1:needle", r"odd/\xff:1:needle"]
    assert grep("needle", path="odd/binary") == ["odd/binary:1:\ufffdneedle"]
    assert glob("odd/*") == ["odd/binary", "odd/crlf", "odd/latin", r"odd/two\nlines", r"odd/\xff"]


def test_a_leading_dash_is_data(grep, glob, root):
    plant(root, {"--help/-v": "--files\n", "-": "=x\n"})
    assert grep("--files", path="--help", glob="-v") == grep("--files", path="--help/-v") == ["--help/-v:1:--files"]
    assert grep("=x", path="-") == grep("=x") == ["-:1:=x"]
    assert glob("-*") == ["-"]


def test_millions_of_matches_and_a_huge_line_take_little_memory(grep, root):
    plant(root, {"a": "é" * 10_000_000 + "needle\n", "b": "needle\n" * 2_000_000})
    grep("warm")
    tracemalloc.start()
    try:
        found = grep("needle")
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()
    assert (found[0], found[-1]) == ("a:1:" + "é" * 500, "(showing 200 of 2000001 matches)")


def test_a_line_beyond_the_memory_limit_ends_the_search(root):
    with (root / "a").open("wb") as file:
        file.truncate(2**31)
    with ForgeEnvironment(root, settings=ToolSettings(memory_mb=64)).runtime() as runtime:
        assert "64 MB" in runtime.call_tool("Grep", {"pattern": "needle", "path": "a"}).content


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("Grep", {"pattern": "a("}, "unclosed group"),
        ("Grep", {"pattern": "a" * 1001}, "1000"),
        ("Grep", {"pattern": "a\0"}, "NUL"),
        ("Grep", {"pattern": "a", "type": "nonsense"}, "nonsense"),
        ("Grep", {"pattern": "a", "path": "gone"}, "gone does not exist"),
        ("Grep", {"pattern": "a", "path": "pipe"}, "neither a file nor a folder"),
        ("Grep", {"pattern": "a", "path": ".git/config"}, "never searched"),
        ("Glob", {"pattern": "*", "path": ".pulsing/forge.toml"}, "is a file"),
        ("Glob", {"pattern": "/etc/*"}, "relative"),
        ("Glob", {"pattern": "../*"}, "relative"),
        ("Glob", {"pattern": "*/"}, "names folders"),
        ("Grep", {"pattern": "a", "glob": "!build/"}, "use build/**"),
        ("Glob", {"pattern": "{a,b}" * 100}, "64 alternatives"),
    ],
)
def test_bad_arguments_are_explained(runtime, root, tool, arguments, words):
    os.mkfifo(root / "pipe")
    result = runtime.call_tool(tool, arguments)
    assert result.code is Code.VALIDATION
    assert words in result.content


@pytest.fixture
def endless(tmp_path, monkeypatch):
    """The real ripgrep, after a wait that outlasts any test. Gives the processes that are still waiting."""
    seconds = f"600.{os.getpid()}"
    plant(tmp_path, {"slow/rg": f'#!/bin/sh\nsleep {seconds}\nexec {shutil.which("rg")} "$@"\n'})
    (tmp_path / "slow/rg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'slow'}:{os.environ['PATH']}")
    return lambda: [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", seconds]]


def test_a_search_stops_when_cancelled(endless, runtime):
    stop = Cancellation()

    def cancel_once_started():
        while not endless() and not stop.reason:
            pass
        stop.cancel()

    threading.Thread(target=cancel_once_started).start()
    result = runtime.call_tool("Grep", {"pattern": "a"}, cancellation=stop)
    stop.cancel()
    assert result.code is Code.CANCELLED
    assert not endless()


def test_a_search_stops_at_its_time_limit(endless, runtime, monkeypatch):
    monkeypatch.setattr(ripgrep, "SECONDS", 0.2)
    assert runtime.call_tool("Glob", {"pattern": "*"}).code is Code.DEADLINE_EXCEEDED
    assert not endless()


def test_an_rg_that_a_tool_could_have_written_is_not_used(runtime, root, monkeypatch):
    plant(root, {"bin/rg": "#!/bin/sh\n"})
    (root / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(root / "bin"))
    assert "apt install ripgrep" in runtime.call_tool("Grep", {"pattern": "a"}).content
