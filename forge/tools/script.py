"""What a shell script says, as far as its text tells: its commands, and whether it is only a patch."""

import re
import shlex
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

lazy import tree_sitter_bash
lazy from tree_sitter import Language, Node, Parser

from forge.protocol.errors import Code, ForgeError
lazy from forge.tools.long_script import parse_apart

type Words = tuple[str | None, ...]
"""None stands for a word that is not known until the script runs."""

SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
WRAPPERS = frozenset(
    {"builtin", "command", "doas", "env", "exec", "find", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo"}
    | {"time", "timeout", "watch", "xargs"}
)
PATCH_COMMANDS = ("apply_patch", "applypatch")

_PLAIN = frozenset(
    {"program", "list", "pipeline", "command", "command_name", "comment", "&&", "||", ";", "|"}
    | {"word", "number", "string", "string_content", "raw_string", "concatenation", '"'}
)
_DELIMITER = re.compile(r"""[ \t]*((?:'[^'\n]*'|"[^"\\\n]*"|\\.|[^\s'"\\<>|&;()]){1,200})[ \t\r]*\n""")
MAX_NESTING = 1000
_READ_HERE = 4096
_MOST_ARGUMENT = 2**17 - 1  # Linux's MAX_ARG_STRLEN
_DEEPEST = 8
_MOST_INNER = 1000
_LONGEST_PREFIX = 64


class Script(NamedTuple):
    commands: list[Words]
    """All of them, also those inside substitutions, loops and functions."""
    implied: list[Words]
    """What those may run in turn, as `xargs` and `bash -c` do."""
    plain: bool
    """Only literal words, joined by `&&`, `||`, `;` and `|`."""
    patch: tuple[str, str] | None
    """The folder and the text, if the whole script hands one heredoc to apply_patch."""


def parse(text: str) -> Script:
    if patch := _patch(text):
        return Script([(PATCH_COMMANDS[0],)], [], True, patch)
    if len(text) <= _READ_HERE:
        return parse_here(text)
    if len(text.encode(errors="replace")) > _MOST_ARGUMENT:
        hint = "Save it to a file with Write, and run that."
        raise ForgeError(Code.VALIDATION, "The command is over 128 KiB.", hint=hint, origin="tool")
    return parse_apart(text)


def parse_here(text: str) -> Script:
    """In this process, whatever it costs."""
    return _parse(text, 0, set())


def _parse(text: str, depth: int, read: set[str]) -> Script:
    """`read` holds the inner scripts so far. Wrappers reach each in many ways, and once is enough."""
    if depth and _patch(text):
        return Script([(PATCH_COMMANDS[0],)], [], True, None)
    source = text.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    nodes = list(_walk(root))
    commands = [_words(node) for node in nodes if node.type == "command"]
    implied = [inner for words in commands for inner in _implied(words, depth, read)]
    # Where this parser is lost, or joins a continued line differently, bash may see a command that it does not.
    if root.has_error or any(_is_cut_word(node, source) for node in nodes):
        implied.append((None,))
    plain = not root.has_error and all(node.type in _PLAIN for node in nodes)
    return Script(commands, implied, plain and all(None not in words for words in commands), None)


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _walk(root: Node) -> Iterator[Node]:
    waiting = [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_NESTING:
            message = f"The script has over {MAX_NESTING:,} levels of syntax, from nesting or a chain of && and ||."
            raise ForgeError(Code.VALIDATION, message, hint="Split it into lines.", origin="tool")
        yield node
        waiting += ((child, depth + 1) for child in reversed(node.children))


def _is_cut_word(node: Node, source: bytes) -> bool:
    return node.type == "word" and re.match(rb"\\\n\S", source[node.end_byte : node.end_byte + 3]) is not None


def _words(command: Node) -> Words:
    parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # In `git >log push`, the grammar gives the later words to the redirection.
    parent = command.parent
    redirects = command.children_by_field_name("redirect")
    while parent and parent.type in ("list", "pipeline") and parent.end_byte == command.end_byte:
        parent = parent.parent
    if parent and parent.type == "redirected_statement":
        redirects += parent.children_by_field_name("redirect")
    for redirect in redirects:
        parts += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    return tuple(map(_literal, parts))


def _literal(node: Node) -> str | None:
    text = (node.text or b"").decode()
    match node.type:
        case "word" | "number" if not re.search(r"[*?\[{]|^~", re.sub(r"\\.", "_", text)):
            return re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string" if all(child.type == "string_content" for child in node.named_children):
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", text[1:-1])
        case "concatenation" | "command_name":
            parts = [_literal(child) for child in node.children]
            return None if None in parts else "".join(map(str, parts))
    return None


def _implied(words: Words, depth: int, read: set[str]) -> Iterator[Words]:
    starts = [0]
    if program(words) in WRAPPERS:
        # Each wrapper has options of its own, so any later word may be the program.
        named = False
        for start, word in enumerate(words[1:], 1):
            if word or not named:
                starts.append(start)
                yield words[start : start + _LONGEST_PREFIX]
            named = named or bool(word and not re.match(r"-|\d|\w+=", word))
    for start in starts:
        for text in _nested_scripts(words[start : start + _LONGEST_PREFIX]):
            if text is None or depth == _DEEPEST or len(read) == _MOST_INNER:
                yield (None,)
            elif text not in read:
                read.add(text)
                inner = _parse(text, depth + 1, read)
                yield from (*inner.commands, *inner.implied)


def _nested_scripts(words: Words) -> list[str | None]:
    if program(words) == "eval":
        return [None if None in words else " ".join(map(str, words[1:]))]
    if program(words) in SHELLS:
        return [after for flag, after in pairwise(words) if flag and re.fullmatch(r"-[a-z]*c[a-z]*|--", flag)]
    return []


def program(words: Words) -> str | None:
    return words[0].rpartition("/")[2] if words and words[0] else None


def _patch(text: str) -> tuple[str, str] | None:
    """Parsed without its body: the grammar looks for expansions there, and in a patch they are only text."""
    opener, _, rest = text.strip().partition("<<")
    is_named = len(opener) <= _READ_HERE and any(name in opener for name in PATCH_COMMANDS)
    if not (is_named and (word := _DELIMITER.match(rest))):
        return None
    # The grammar misreads a delimiter that is partly quoted or not ASCII, so it is given a plain one.
    delimiter, lines = shlex.split(word[1])[0], rest[word.end() :].split("\n")
    if lines[-1].strip() != delimiter or delimiter in lines[:-1]:
        return None
    root = Parser(_bash()).parse(f"{opener}<<EOF\nEOF\n".encode()).root_node
    if root.has_error or _types(root) != ["redirected_statement"] or len(root.children[0].children) != 2:
        return None
    command, heredoc = root.children[0].children
    folder: Words = ("cd", ".")
    if _types(command) == ["command", "&&", "command"]:
        folder, command = _bare_words(command.children[0]), command.children[2]
    if _types(heredoc) != ["<<", "heredoc_start", "heredoc_body", "heredoc_end"]:
        return None
    match folder, _bare_words(command):
        case ("cd", str(path)), (name,) if name in PATCH_COMMANDS:
            return path, "\n".join(lines[:-1]).rstrip("\n")
    return None


def _types(node: Node) -> list[str]:
    return [child.type for child in node.children]


def _bare_words(command: Node) -> Words:
    return tuple(map(_literal, command.children)) if command.type == "command" else ()
