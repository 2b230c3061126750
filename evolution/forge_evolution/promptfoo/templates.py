"""Nunjucks templates: their spelling in Forge's engine, and their rendering in a sandbox."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from forge.protocol.files import File
from forge.workers.worker import Function
from forge.workspace.layout import Workspace
from forge_evolution.promptfoo import nunjucks
from forge_evolution.promptfoo.gaps import Untranslatable
from forge_evolution.running.bench import Bench
from forge_evolution.running.settings import RunnerSettings

MARKUP = re.compile(r"\{[{%#]")

_TAG = re.compile(r"\{%-?\s*raw\s*-?%\}.*?endraw\s*-?%\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_STRING = r"\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'"
_RESPELLED = {".length": "|length", "===": "==", "!==": "!=", "elseif": "elif", "null": "none"}
_SPELLING = re.compile(rf"{_STRING}|(?<!\bloop)\.length\b|[=!]==|\belseif\b|\bnull\b")
_SAME_FILTERS = {"capitalize", "d", "default", "dump", "first", "join", "last", "length", "lower", "replace", "safe"}
_SAME_FILTERS |= {"trim", "upper"}


def respell(template: str) -> str:
    def tag(found: re.Match[str]) -> str:
        return _SPELLING.sub(lambda word: _RESPELLED.get(word[0], word[0]), found[0]) if found[1] else found[0]

    return _TAG.sub(tag, template)


def tags(template: str) -> list[str]:
    """The tags of a template, without the text that they quote."""
    return [re.sub(_STRING, '""', tag) for tag in _TAG.findall(template) if tag]


def require_same_meaning(template: str, values: Mapping[str, Any]) -> None:
    """Refuses what both engines render without complaint, but not alike."""
    code = " ".join(tags(template))
    if others := set(re.findall(r"\|\s*(\w+)", code)) - _SAME_FILTERS:
        raise Untranslatable("template", f"The filter '{min(others)}' may work differently in Forge.")
    for name in re.findall(r"\b(?:if|elif|not|and|or)\s+([\w.]+)\s*(?=-?[%}]\}|and\b|or\b|else\b)", code):
        if _look_up(name, values) in ([], {}):
            raise Untranslatable("template", f"An empty '{name}' is true in promptfoo and false in Forge.")
    for name in re.findall(r"([\w.]+)\s*(?:[=!<>]=|[<>*])\s*-?\d", code):
        if isinstance(value := _look_up(name, values), str) and value:
            raise Untranslatable("template", f"'{name}' is text, which only promptfoo treats as a number.")


def _look_up(path: str, values: Any) -> Any:
    for step in path.split("."):
        values = values.get(step) if isinstance(values, Mapping) else None
    return values


class Templates:
    def __init__(self, bench: Bench, loop: asyncio.Runner) -> None:
        python, script = bench.interpreter(None), Path(nunjucks.__file__)
        profile = bench.profile(bench.folder({script.name: File(script.read_bytes())}), python)
        self._loop = loop
        self._workers = {
            name: bench.worker(profile, Function(python, script.name, name)) for name in ("render", "names")
        }
        self.names = cache(self._names)

    def _names(self, template: str) -> set[str]:
        return set(self._call("names", respell(template))) if MARKUP.search(template) else set()

    def render(self, template: str, values: Mapping[str, Any]) -> str:
        """As promptfoo would."""
        if not MARKUP.search(template):
            return template
        if "env" in self.names(template) - values.keys():
            raise Untranslatable("env", "Forge copies nothing from the environment, which may hold secrets.")
        require_same_meaning(respell(template), values)
        return str(self._call("render", respell(template), values, False))

    def render_as_forge(self, template: str, values: Mapping[str, Any]) -> str:
        return str(self._call("render", template, values, True))

    def _call(self, function: str, *arguments: Any) -> Any:
        (answer,) = self._loop.run(self._workers[function].call([arguments]))
        if answer.error:
            reason = re.sub(r"(?s)^.*?TemplateError: | \(in <.*|\n.*", "", answer.error)
            raise Untranslatable("template", f"Forge cannot render the template: {reason}.")
        return answer.value


@contextmanager
def sandboxed_templates(workspace: Workspace, sandbox: str) -> Iterator[Templates]:
    with asyncio.Runner() as loop, Bench(workspace, sandbox, RunnerSettings()) as bench:
        yield Templates(bench, loop)
