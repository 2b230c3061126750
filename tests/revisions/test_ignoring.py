"""What is ignored is what git ignores."""

import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import forge
from forge.workspace.revisions import ignore
from tests.project import git
from tests.revisions.folders import write

NAMES = ["a", "b.o", "à", "1", "a ", "#a", "!a", "x\ny", "[a]"]
FILES = [f"{folder}{name}" for folder in ("", "d/", "d/d/", "d/e/", "e/b/") for name in NAMES]
SEGMENTS = [
    "a",
    "d",
    "e",
    "b",
    "*",
    "**",
    "*.o",
    "?",
    "??",
    "à",
    "[a-d]",
    "[!a]",
    "[[:digit:]]",
    "a\\ ",
    "\\#a",
    "\\!a",
    "#a",
    "x*",
    "[",
    # Not `a**`: before a slash, git 2.39 lets that cross folders, against its own manual.
    "*a**",
    "*.*?*",
    "**/d/**",
    "\\[a]",
    "[z-a]",
]
LINES = st.tuples(
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(st.sampled_from(SEGMENTS), min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/", " ", "\r", "\t", "\\"]),
).map("".join)
TEXTS = st.lists(LINES, max_size=4).map("\n".join)


def saved_paths(workspace):
    return set(workspace.files(workspace.checkpoint(), ["**"]))


@pytest.fixture
def compare(root, either):
    empty = either.checkpoint()
    write(root, dict.fromkeys(FILES, ""))

    def compare(rules):
        write(root, rules)
        listing = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=root)
        saved = {change.path for change in either.diff(empty, either.checkpoint()) if not change.path.endswith("/")}
        assert saved == set(os.fsdecode(listing).split("\0")[:-1])

    return compare


@settings(
    max_examples=6 * int(os.environ.get("FORGE_TEST_EXAMPLES", 10)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(TEXTS, TEXTS, TEXTS)
def test_random_rules_ignore_what_git_ignores(compare, excluded, top, below):
    compare({".git/info/exclude": excluded, ".gitignore": top, "d/.gitignore": below})


def test_the_usual_idioms_ignore_what_git_ignores(compare):
    for top in ["*\n!*/\n!*.o", "/*\n!/d\n/d/*\n!/d/e", "d/**\n!d/e/\n!d/e/a", "d\n!d/a", "\ufeffa\r\n*.o\r\n", "**/"]:
        compare({".gitignore": top, "d/.gitignore": "!b.o"})


def test_a_file_in_utf_16_holds_rules_for_forge_and_none_for_git(root, either, compare):
    compare({".gitignore": "a\r\n*.o\r\n".encode("utf-16")})
    write(root, {".forgeignore": "*.o\r\nà\r\n".encode("utf-16")})
    assert saved_paths(either) & {"a", "b.o", "à"} == {"a"}


def test_many_stars_do_not_stall_a_checkpoint(root, workspace):
    rules = ["*a" * 30 + "*b", "**/a/" * 20 + "b", " " * 500_000 + "x"]
    kept, ignored = ["a" * 200, "a/" * 60 + "c"], ["a" * 200 + "b", "a/" * 60 + "b"]
    write(root, {".forgeignore": "\n".join(rules), **dict.fromkeys(kept + ignored, "")})
    assert saved_paths(workspace) == {".forgeignore", *kept}


def test_a_long_list_of_plain_paths_is_looked_up_and_keeps_its_place_among_the_patterns(compare, monkeypatch):
    translated, translate = set(), ignore._regex
    monkeypatch.setattr(ignore, "_regex", lambda glob: translated.add(glob) or translate(glob))
    listed = [f"/built/{number}.o" for number in range(5000)]
    compare({".gitignore": "\n".join(["!d/b.o", "a", "*.o", *listed, "!/b.o", "1", "!?", "/d/a", "1"])})
    assert translated <= {b"*.o", b"?"}


def test_forgeignore_outranks_git_either_way(root, workspace):
    write(root, {".forgeignore": "*.bin\n!kept.o", "d/.gitignore": "*.o\n!*.bin"})
    write(root, dict.fromkeys(["d/a.bin", "d/a.o", "d/kept.o"], ""))
    assert saved_paths(workspace) == {".forgeignore", "d/.gitignore", "d/kept.o"}


def test_a_workspace_in_a_subfolder_obeys_the_rules_above_it(root):
    write(root, {".gitignore": "/apps/one/built\n*.o", "apps/.gitignore": "one/cache\n!kept.o"})
    write(root / "apps/one", dict.fromkeys(["built", "cache", "a.o", "kept.o", "d/built"], ""))
    assert saved_paths(forge.Workspace(root / "apps/one")) == {"kept.o", "d/built"}


def test_a_nested_repository_has_its_own_rules(root, either):
    git(root, "init", "-q", "nested")
    write(root, {".gitignore": "*.o", "nested/a.o": "", "nested/a.tmp": ""})
    assert saved_paths(either) == {".gitignore", "nested/a.o", "nested/a.tmp"}
    write(root, {"nested/.git/info/exclude": "*.tmp"})
    assert saved_paths(either) == {".gitignore", "nested/a.o"}


def test_what_git_tracks_is_not_ignored(root, either):
    write(root, dict.fromkeys(["a.o", "b.o", "out/deep/kept one", "out/deep/junk", "out/junk", "src/c"], "1"))
    write(root, {".gitignore": "*.o\nout/"})
    assert saved_paths(either) == {".gitignore", "src/c"}
    git(root, "add", "-f", "a.o", "out/deep/kept one", "src/c")
    everything = {".gitignore", "a.o", "out/deep/kept one", "src/c"}
    assert saved_paths(either) == everything
    write(root, {".gitignore": "*.o\nout/\nsrc", "src/junk": ""})
    assert saved_paths(either) == saved_paths(forge.Workspace(root)) == everything
    write(root, {"a.o": "2", "b.o": "2"})
    assert either.undo().written == ["a.o"]
    write(root, {".forgeignore": "a.o"})
    assert "a.o" not in saved_paths(either)


def test_only_the_store_itself_is_left_out_of_the_settings_folder(tmp_path):
    write(tmp_path, {".pulsing/stores.md": "", ".pulsing/store-cache/replies": ""})
    workspace = forge.Workspace(tmp_path)
    first = workspace.checkpoint()
    write(tmp_path, {".pulsing/stores.md": "edited"})
    assert (first.files, [change.path for change in workspace.diff()]) == (1, [".pulsing/stores.md"])
