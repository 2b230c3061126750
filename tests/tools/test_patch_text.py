"""The patch grammar and the placing of chunks, neither of which touches a file."""

import difflib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol.errors import ForgeError
from forge.tools.patch import grammar, is_patch, search
from forge.tools.patch.grammar import Add, Chunk, Delete, Update, parse
from forge.tools.patch.placing import patched
from forge.tools.patch.search import Search

BOM = "\ufeff"


def whole(body):
    return f"*** Begin Patch\n{body}\n*** End Patch"


def updated(text, body):
    [update] = parse(whole(f"*** Update File: f\n{body}"))
    return patched(text.encode(), update.chunks, "f").decode()


@pytest.mark.parametrize(
    "text",
    [
        "\n  *** Begin Patch \n\t*** Add File: a b \n+x\n  *** Delete File: c\n *** End Patch \n\n",
        whole("*** Add File: a b\n+x\n*** Delete File: c").replace("\n", "\r\n"),
        *(f"{opener}\n{whole('*** Add File: a b\n+x\n*** Delete File: c')}\nEOF\n" for opener in ("<<EOF", "<<'EOF'")),
    ],
)
def test_padding_and_heredoc_wrappers_are_ignored(text):
    assert parse(text) == [Add("a b", "x\n"), Delete("c")]
    assert is_patch(text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "first line"),
        ("*** Begin Patch", "last line"),
        ("*** begin patch\n*** Delete File: a\n*** End Patch", "first line"),
        (whole("*** Delete File: a") + "\nls", "last line"),
        ("*** Begin Patch\n*** End Patch", "no sections"),
        (whole("*** Rename File: a"), "Line 2 .* not a header"),
        (whole("*** Delete File: a\n-x"), "Line 3 .* not a header"),
        (whole("*** Delete File: a\n*** End Patch\n*** Begin Patch\n*** Delete File: b"), "Line 3"),
        (whole("*** Add File: "), "names no file"),
        (whole("*** Add File: a\n+x\n"), "Line 4 .* nor added"),
        (whole("*** Update File: a"), "no chunk"),
        (whole("*** Update File: a\n*** Move to: b"), "no chunk"),
        (whole("*** Update File: a\n@@"), "Line 3 .* no lines"),
        (whole("*** Update File: a\n@@ class A\n@@ def b\n+x"), "Line 3 .* no lines"),
        (whole("*** Update File: a\n@@\n*** End of File"), "no lines"),
        (whole("*** Update File: a\n@@\n-x\ny"), "Line 5 .* fits no chunk"),
        (whole("*** Update File: a\n-x\n*** End of File\n+y"), "fits no chunk"),
        (whole("*** Update File: a\n-x\n*** Move to: b"), "fits no chunk"),
        (whole("*** Add File: a\n+\ud800"), "surrogate"),
    ],
)
def test_bad_patches_are_refused_with_the_place(text, problem):
    with pytest.raises(ForgeError, match=problem):
        parse(text)
    assert not is_patch(text)


def test_limits(monkeypatch):
    with pytest.raises(ForgeError, match="16 MiB"):
        parse(whole("*** Add File: a\n+" + "x" * grammar.MAX_BYTES))
    with pytest.raises(ForgeError, match="500,000 lines"):
        parse(whole("*** Add File: a" + "\n+" * grammar.MAX_LINES))
    monkeypatch.setattr(search, "MAX_INDEXED_LINES", 2)
    assert updated("a\nb\nc\n", "-b") == "a\nc\n"
    with pytest.raises(ForgeError, match="exactly"):
        updated("a\nb\nc\n", "- b")


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        ("x\nx\n", "-x\n+y", "y\nx\n"),
        ("ax\nx\n", "-x\n+y", "ax\ny\n"),
        ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
        ("x\nx\n", "-x\n+1\n@@\n-x\n+2", "1\n2\n"),
        ("x\ndef b\nx\n", "@@ def b\n-x\n+y", "x\ndef b\ny\n"),
        ("a\nb\n", "@@ a\n+new", "a\nnew\nb\n"),
        ("a\nb\n", "+1\n@@\n-b\n+B\n@@\n+2", "a\nB\n1\n2\n"),
        ("a\n\nb\n", " a\n\n-b", "a\n\n"),
        ("a\nb\n", "-a\n+A\n\n@@\n-b\n+B\n", "A\nB\n"),
        ("a\nb\n", " a\n-\n+new", "a\nnew\nb\n"),
        ("a\n\nb\n", "\n@@\n-a", "\nb\n"),
        ("*** Delete File: g\nx\n", " *** Delete File: g\n-x", "*** Delete File: g\n"),
        # The strictest tier wins, however late its match.
        (" x\nx \nx\n", "-x", " x\nx \n"),
        (" x\nx \n", "-x", " x\n"),
        ("a\u2013b\n a-b\n", "-a-b", "a\u2013b\n"),
        ("\t\u201ca\u00a0\u2019\u201d\nb\n", ' "a \'"\n-b\n+c', "\t\u201ca\u00a0\u2019\u201d\nc\n"),
        ("a\r\nb\r\n", " a\n+new", "a\r\nnew\r\nb\r\n"),
        ("a\rb\r", " a\n+new\n b", "a\rnew\rb\r"),
        ("a\r\nb\nc\rd\n", " b\n+new\n c", "a\r\nb\nnew\r\nc\rd\n"),
        ("a\x0cb\u2028c\nd\n", "-d", "a\x0cb\u2028c\n"),
        (f"{BOM}a\nb\n", "-a\n+A", f"{BOM}A\nb\n"),
        (f"{BOM}a\nb\n", f"-{BOM}a\n+{BOM}A", f"{BOM}A\nb\n"),
        ("a\r\nb", "+c", "a\r\nb\r\nc\r\n"),
        ("a", "-a", ""),
        ("", "+a", "a\n"),
    ],
)
def test_chunks_are_placed(before, body, after):
    assert updated(before, body) == after


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("@@ -1,1 +1,1 @@\n-a", "the line after '@@':\n-1,1"),
        ("-b\n@@\n-a", "these lines:\na"),
        ("@@ a\n-a", "these lines:\na"),
        ("-a\n*** End of File", "at its end"),
        ("-b\n@@\n-b\n*** End of File", "at its end"),
    ],
)
def test_chunks_that_fit_nowhere_are_quoted(body, problem):
    with pytest.raises(ForgeError, match=problem):
        updated("a\nb\n", body)


def test_thousands_of_loose_chunks_in_a_file_of_repeated_lines():
    body = "\n".join("@@\n" + " x\n" * 19 + f"-x\n+{number}" for number in range(5000))
    assert updated("  x\n" * 100_000, body) == "".join("  x\n" * 19 + f"{number}\n" for number in range(5000))


words = st.text("ab é*@+-\t", max_size=5)
paths = st.from_regex(r"[a-z*]([a-z /]{0,4}[a-z])?", fullmatch=True)
chunks = st.builds(
    Chunk,
    st.none() | words.filter(str.strip),
    st.lists(st.builds(str.__add__, st.sampled_from(" +-"), words), min_size=1, max_size=4).map(tuple),
    st.booleans(),
)
sections = st.one_of(
    st.builds(Add, paths, st.lists(words.map("{}\n".format), max_size=3).map("".join)),
    st.builds(Delete, paths),
    st.builds(Update, paths, st.none() | paths, st.lists(chunks, min_size=1, max_size=3).map(tuple)),
)


def written(section):
    yield f"*** {type(section).__name__} File: {section.path}"
    if isinstance(section, Add):
        yield from (f"+{line}" for line in section.text.split("\n")[:-1])
    elif isinstance(section, Update):
        yield from [f"*** Move to: {section.move_to}"] * bool(section.move_to)
        for chunk in section.chunks:
            yield from (f"@@ {chunk.anchor or ''}", *chunk.lines, *["*** End of File"] * chunk.at_end)


@given(st.lists(sections, min_size=1, max_size=3))
def test_what_is_written_is_parsed(patch):
    assert parse(whole("\n".join(line for section in patch for line in written(section)))) == patch


PIECES = ["*** Update File: a", "*** Add File: a", "*** Move to: b", "*** End of File", "*** End Patch", "@@", "@@ a"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, "", " a", "-a", "+a", "-", "+", "\r"]) | st.text(max_size=3), max_size=8))
def test_nothing_but_a_forge_error_comes_of_any_text(lines):
    with suppress(ForgeError):
        for section in parse(whole("\n".join(["*** Update File: a", *lines]))):
            patched(b"a\n\na\r\n", getattr(section, "chunks", ()), "a")


@given(
    st.lists(st.tuples(st.sampled_from("  -+"), words), min_size=1, max_size=25),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", BOM]),
    st.integers(1, 3),
)
def test_a_diff_turns_the_old_file_into_the_new(edits, ending, mark, context):
    # Numbered, as a diff without positions is ambiguous among equal lines.
    old, new = (["top", *(f"{n}{line}" for n, (sign, line) in enumerate(edits) if sign != other)] for other in "+-")
    diff = list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:] or [" top"]
    body = "\n".join("@@" if line.startswith("@@") else line for line in diff)
    assert updated(mark + ending.join([*old, ""]), body) == mark + ending.join([*new, ""])


alike = st.sampled_from(["a", "a ", " a", "-", "\u2013", ""])


@settings(max_examples=300)
@given(
    st.lists(alike, max_size=12),
    st.lists(st.tuples(st.lists(alike, min_size=1, max_size=3).map(tuple), st.integers(0, 12), st.booleans())),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_the_search_agrees_with_four_plain_passes(lines, queries, ending):
    def offset(line):
        return len("".join(line + ending for line in lines[:line]).encode())

    def plainly(run, cursor, at_end):
        for key in (str, str.rstrip, str.strip, lambda line: line.replace("\u2013", "-").strip()):
            for start in range(cursor, len(lines)):
                if list(map(key, lines[start : None if at_end else start + len(run)])) == list(map(key, run)):
                    return offset(start)
        return None

    found = Search("".join(line + ending for line in lines).encode(), "f", [run for run, _, _ in queries])
    for run, cursor, at_end in queries:
        assert found.find(run, offset(cursor), at_end=at_end) == plainly(run, cursor, at_end)
