"""Reading and rewriting a prompt's messages, and keeping its variables."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

lazy import yaml

from forge.protocol.errors import ForgeError
from forge.protocol.files import File, Files, changed_paths
from forge.workspace.prompts import Prompt, is_conversation

Message = dict[str, Any]

TAG = re.compile(r"\{[{%#]")
# Of Jinja, str.format and string.Template, for files that a program fills in by itself.
_PLACEHOLDER = re.compile(r"\{\{-?\s*([^\W\d]\w*)|\{([^\W\d]\w*)\}")


def messages(files: Files, path: str) -> list[Message]:
    return _prompt(files, path).messages


def with_messages(files: Files, path: str, new: Sequence[Message]) -> Files:
    if not is_conversation(path):
        (only,) = new
        text = f"{only['content']}\n"
    elif path.lower().endswith(".json"):
        text = json.dumps(new, indent=2, ensure_ascii=False) + "\n"
    else:
        text = _yaml(new)
    return with_text(files, path, text)


def with_text(files: Files, path: str, text: str) -> Files:
    return {**files, path: File(text.encode(errors="replace"), files[path].executable)}


def literal(text: str) -> str:
    """A template that renders as `text`."""
    return re.sub(r"\{(?=[{%#])", '{{ "{" }}', text)


def placeholders(text: str) -> set[str]:
    return {jinja or plain for jinja, plain in _PLACEHOLDER.findall(text)}


def changed_variables(old: Files, new: Files, prompt: str | None) -> str | None:
    """What is wrong with the new version's variables, if anything. `prompt` is the file that Forge renders."""
    if prompt is None:
        before, after = (_all_placeholders(files, changed_paths(old, new)) for files in (old, new))
    else:
        try:
            _prompt(new, prompt)
        except ForgeError as error:
            return error.message
        before, after = _variables(old), _variables(new)
        # An application gives only the variables that it gave before.
        if added := after - before:
            return f"It adds the variable '{min(added)}'."
    return f"It drops the variable '{min(before - after)}'." if before - after else None


def _yaml(messages: Sequence[Message]) -> str:
    """People review the result, so text of several lines is written as a block."""

    class Dumper(yaml.SafeDumper):
        def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    return yaml.dump(list(messages), Dumper=Dumper, allow_unicode=True, sort_keys=False, width=120)


def _prompt(files: Files, path: str) -> Prompt:
    return Prompt(path, lambda name: files[name].data if name in files else None)


def _variables(files: Files) -> set[str]:
    """Of every file that is a template, since the prompt may include it."""
    found: set[str] = set()
    for path in files:
        with suppress(ForgeError):
            found |= _prompt(files, path).variables()
    return found


def _all_placeholders(files: Files, paths: Sequence[str]) -> set[str]:
    texts = (files[path].data.decode(errors="replace") for path in paths if path in files and is_prose(path))
    return {name for text in texts for name in placeholders(text)}


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".mdx", ".markdown", ".rst", ".txt", ".prompt", ".j2", ".jinja", ".jinja2"))
