"""Turns a prompt file and a case's columns into chat messages."""

import json
import re
from collections.abc import Callable, Mapping
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

import minijinja
lazy import yaml

from forge.protocol.errors import Code, ForgeError, suggest

# Template instructions per render: far above any real prompt, and spent in well under a second.
FUEL = 5_000_000

_CONVERSATION = 'A JSON or YAML prompt is a list of messages, such as [{"role": "user", "content": "{{ text }}"}].'


class Prompt:
    """`read` gives a file's bytes by workspace path, or None: a template may include its target's other files."""

    def __init__(self, path: str, read: Callable[[str], bytes | None]) -> None:
        self.path = path
        self._read = read
        self._templates: list[str] = []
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
            for number, message in enumerate(_parse(path, self._text(path) or ""), 1)
        ]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """As they are written."""
        return [message for message, _ in self._messages]

    def render(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{**message, "content": content(values)} for message, content in self._messages]

    def variables(self) -> set[str]:
        """The names that it uses, found without running it."""
        return {
            name
            for template in self._templates
            for name in self._environment.undeclared_variables_in_template(template)
        }

    def _compile(self, content: Any, number: int, key: str = "") -> Callable[[Mapping[str, Any]], Any]:
        if isinstance(content, list):
            items = [self._compile(item, number, f"{key}.{index}") for index, item in enumerate(content)]
            return lambda values: [item(values) for item in items]
        if isinstance(content, dict):
            fields = {name: self._compile(item, number, f"{key}.{name}") for name, item in content.items()}
            return lambda values: {name: field(values) for name, field in fields.items()}
        if not isinstance(content, str) or "{" not in content:
            return lambda _: content
        name = f"{self.path}, message {number}{key}" if is_conversation(self.path) else self.path
        try:
            self._environment.add_template(name, content)
            self._templates.append(name)
        except minijinja.TemplateError as error:
            raise self._explain(error, {}) from None

        def render(values: Mapping[str, Any]) -> str:
            try:
                return self._environment.render_template(name, **values)
            except minijinja.TemplateError as error:
                raise self._explain(error, values) from None

        return render

    def _include(self, name: str) -> str | None:
        beside = self._text((Path(self.path).parent / name).as_posix())
        return self._text(name) if beside is None else beside

    def _text(self, path: str) -> str | None:
        data = self._read(path)
        try:
            # The last newline is the editor's, not the author's.
            return None if data is None else TextIOWrapper(BytesIO(data), "utf-8-sig").read().removesuffix("\n")
        except UnicodeDecodeError:
            raise ForgeError(Code.VALIDATION, f"{path} is not UTF-8 text.", hint="Save it as UTF-8.") from None

    def _explain(self, error: minijinja.TemplateError, values: Mapping[str, Any]) -> ForgeError:
        place = f"{error.name or self.path}, line {error.line}"
        if error.kind == "UndefinedError" and error.template_source and error.range:
            name = error.template_source.encode()[slice(*error.range)].decode(errors="replace")
            return ForgeError(Code.VALIDATION, f"{place}: '{name}' is undefined.", hint=suggest(name, values))
        if error.kind == "OutOfFuel":
            return ForgeError(Code.DEADLINE_EXCEEDED, f"{place}: the template ran for over {FUEL:,} steps.")
        reason = error.detail or re.sub(r" \(in .*", "", error.message)
        return ForgeError(
            Code.VALIDATION,
            f"{place}: {reason}.",
            hint="To keep braces as text, wrap them in {% raw %}...{% endraw %}.",
        )


def load(path: str) -> Callable[[Mapping[str, Any]], list[dict[str, Any]]]:
    """The renderer for a sandboxed worker, whose current folder holds the version under test."""
    files = {file.as_posix(): file for file in Path().rglob("*") if file.is_file()}
    return Prompt(path, lambda name: files[name].read_bytes() if name in files else None).render


def is_conversation(path: str) -> bool:
    return path.lower().endswith((".json", ".yaml", ".yml"))


def _parse(path: str, text: str) -> list[dict[str, Any]]:
    if not text.strip():
        raise ForgeError(Code.VALIDATION, f"{path} is empty or missing.", hint="Write the prompt in it.")
    if not is_conversation(path):
        return [{"role": "user", "content": text}]
    messages = _load_json(path, text) if path.lower().endswith(".json") else _load_yaml(path, text)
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
    return messages


def _load_json(path: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ForgeError(Code.VALIDATION, f"{path}, line {error.lineno}: {error.msg}.", hint=_CONVERSATION) from None


def _load_yaml(path: str, text: str) -> Any:

    try:
        # Every scalar stays text, so that an example answer of `no` or `007` reaches the model as written.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ForgeError(
            Code.VALIDATION,
            f"{path}{f', line {mark.line + 1}' if mark else ''}: {getattr(error, 'problem', 'this is not YAML')}.",
            hint="Quote text that starts with a brace or holds ': '.",
        ) from None
