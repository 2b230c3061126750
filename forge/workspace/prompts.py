"""Turns a prompt file and a case's columns into chat messages."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import minijinja

from forge.protocol.decoding import decode_data, decode_text
from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.json_values import read_json
from forge.protocol.mistakes import mistake, pasted
lazy from forge.protocol.yaml_values import Document

# Template instructions per render: far above any real prompt, and spent in well under a second.
FUEL = 5_000_000
MAX_TEMPLATES = 1_000
MAX_RENDERED = 64_000_000
MAX_ALIASED = 16_000_000
# The engine takes a frame of the stack for each link of a chain, and overflowing that ends the process.
MAX_CHAIN = 500

_STRING = r""""(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?"""
_TAG = re.compile(
    r"\{%[-+]?\s*raw\b.*?(?:endraw|\Z)|\{#.*?(?:#\}|\Z)"
    rf"|\{{%((?:{_STRING}|(?!%\}}).)*+)|\{{\{{((?:{_STRING}|(?!\}}\}}).)*+)",
    re.DOTALL,
)
_LINK = re.compile(rf"{_STRING}|([-+*/%~|.(\[<>=]|\b(?:not|and|or|if|is|in)\b)", re.DOTALL)
_FUNCTIONS = ("range", "dict", "namespace")
_ROLES = ("system", "developer", "user", "assistant", "tool")

_CONVERSATION = 'A JSON or YAML prompt is a list of messages, such as [{"role": "user", "content": "{{ text }}"}].'


class Prompt:
    """`read` gives a file's bytes by workspace path, or None: a template may include its target's other files."""

    def __init__(self, path: str, read: Callable[[str], bytes | None]) -> None:
        self.path = path
        self._read = read
        self._templates: dict[str, str] = {}
        self._environment = minijinja.Environment(
            loader=self._include,
            undefined_behavior="strict",
            # By default the engine escapes values according to the template's file extension.
            auto_escape_callback=lambda _: False,
            keep_trailing_newline=True,
            fuel=FUEL,
        )
        self._messages = [
            (message, self._compile(message.get("content"), number))
            for number, message in enumerate(_parse(path, read(path) or b""), 1)
        ]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """As they are written."""
        return [message for message, _ in self._messages]

    def render(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        room = MAX_RENDERED

        def fill(name: str) -> str:
            nonlocal room
            try:
                text = self._environment.render_template(name, **values)
            except minijinja.TemplateError as error:
                raise self._explain(error, values) from None
            if (room := room - len(text)) < 0:
                raise mistake(name, f"the prompt comes to over {MAX_RENDERED:,} characters.", "Shorten it.")
            return text

        return [{**message, "content": content(fill)} for message, content in self._messages]

    def variables(self) -> set[str]:
        """The names that it uses, found without running it."""
        return {
            name
            for template, source in self._templates.items()
            for name in self._environment.undeclared_variables_in_template(template)
            if not (name in _FUNCTIONS and re.search(rf"\b{name}\s*\(", source))
        }

    def _compile(self, content: Any, number: int, key: str = "") -> Callable[[Callable[[str], str]], Any]:
        if isinstance(content, list):
            items = [self._compile(item, number, f"{key}.{index}") for index, item in enumerate(content)]
            return lambda fill: [item(fill) for item in items]
        if isinstance(content, dict):
            fields = {name: self._compile(item, number, f"{key}.{name}") for name, item in content.items()}
            return lambda fill: {name: field(fill) for name, field in fields.items()}
        if not isinstance(content, str) or not re.search(r"\{[{%#]", content):
            return lambda _: content
        name = f"{self.path}, message {number}{key}" if is_conversation(self.path) else self.path
        if len(self._templates) == MAX_TEMPLATES:
            raise mistake(name, f"over {MAX_TEMPLATES:,} texts have template tags.", "Use fewer messages.")
        try:
            self._environment.add_template(name, _shallow(content, name))
            self._templates[name] = content
        except minijinja.TemplateError as error:
            raise self._explain(error, {}) from None
        return lambda fill: fill(name)

    def _include(self, name: str) -> str | None:
        for path in ((Path(self.path).parent / name).as_posix(), name):
            if (data := self._read(path)) is not None:
                return _shallow(_text(data, path), path)
        return None

    def _explain(self, error: minijinja.TemplateError, values: Mapping[str, Any]) -> ForgeError:
        place = f"{error.name or self.path}, line {error.line}"
        if error.kind == "UndefinedError" and error.template_source and error.range:
            name = error.template_source.encode()[slice(*error.range)].decode(errors="replace")
            return ForgeError(Code.VALIDATION, f"{place}: '{name}' is undefined.", hint=suggest(name, values))
        if error.kind == "OutOfFuel":
            return ForgeError(Code.DEADLINE_EXCEEDED, f"{place}: the template ran for over {FUEL:,} steps.")
        # Of a mistake in an included file, only the engine's full text has the cause.
        if error.kind == "BadInclude" and (causes := re.findall(r"(?m)^caused by: (.*)", str(error))):
            return mistake(place, f"{causes[-1]}.", "Correct the included file.")
        reason = error.detail or re.sub(r" \(in .*", "", error.message)
        cure = pasted(error.template_source or "", error.line or 0) if error.kind == "SyntaxError" else None
        return mistake(place, f"{reason}.", cure or "To keep braces as text, wrap them in {% raw %}...{% endraw %}.")


def load(path: str) -> Callable[[Mapping[str, Any]], list[dict[str, Any]]]:
    """The renderer for a sandboxed worker, whose current folder holds the version under test."""
    files = {file.as_posix(): file for file in Path().rglob("*") if file.is_file()}
    return Prompt(path, lambda name: files[name].read_bytes() if name in files else None).render


def is_conversation(path: str) -> bool:
    return path.lower().endswith((".json", ".yaml", ".yml"))


def _text(data: bytes, path: str) -> str:
    # The last newline is the editor's, not the author's.
    return (decode_data if is_conversation(path) else decode_text)(data, path).removesuffix("\n")


def _shallow(template: str, name: str) -> str:
    tags = [statement or expression for statement, expression in _TAG.findall(template)]
    branches = sum(bool(re.match(r"[-+]?\s*elif\b", tag)) for tag in tags)
    links = (sum(map(bool, _LINK.findall(tag))) for tag in tags if len(tag) > MAX_CHAIN)
    if max([branches, *links]) > MAX_CHAIN:
        raise mistake(name, f"there are over {MAX_CHAIN} operators in one tag, or as many elif.", "Split them up.")
    return template


def _parse(path: str, data: bytes) -> list[dict[str, Any]]:
    if not (text := _text(data, path)).strip():
        raise ForgeError(Code.VALIDATION, f"{path} is empty or missing.", hint="Write the prompt in it.")
    if not is_conversation(path):
        return [{"role": "user", "content": text}]
    if path.lower().endswith(".json"):
        messages = read_json(text, path)
    else:
        # Every scalar stays text, so that an example answer of `no` or `007` reaches the model as written.
        messages = Document(text, path, typed=False, most_aliased=MAX_ALIASED).value()
    if not isinstance(messages, list) or not messages:
        raise ForgeError(Code.VALIDATION, f"{path} is not a list of messages.", hint=_CONVERSATION)
    for number, message in enumerate(messages, 1):
        if not (
            isinstance(message, dict)
            and isinstance(message.get("role"), str)
            and (isinstance(message.get("content"), str | list) or "tool_calls" in message)
        ):
            raise ForgeError(
                Code.VALIDATION,
                f"{path}, message {number}: it needs a role, and text as its content.",
                hint=f"{_CONVERSATION} In YAML, quote text that starts with a brace.",
            )
        # Some servers refuse "System", and others take it for a speaker of that name.
        if (role := message["role"].strip().lower()) in _ROLES:
            message["role"] = role
    return messages
