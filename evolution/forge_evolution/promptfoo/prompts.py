"""The prompt. It stays the user's own file if Forge reads that as promptfoo does, and is otherwise written anew."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from forge.protocol.errors import ForgeError
from forge.protocol.files import File
from forge.protocol.mistakes import mistake, quoted
from forge.workspace.settings import validate
from forge_evolution.promptfoo.choice import choose
from forge_evolution.promptfoo.gaps import Findings
from forge_evolution.promptfoo.project import CODE, DATA, YAML, Project, is_reference, listed, parse_data
from forge_evolution.promptfoo.templates import respell
from forge_evolution.promptfoo.tests import Written

_TEXT = (".txt", ".md", ".j2")
_PATH = re.compile(r"file://.*|(?!.*\{\{)\S*\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s|sh)(:\w+)?|[^\s{]*/\*")
_ELSEWHERE = re.compile(r"exec:|(portkey|langfuse|helicone)://")
_DUMPED = re.compile(r"\{\{\s*([\w.]+)\s*\|\s*dump\s*(?:\|\s*safe\s*)?\}\}")


class _Entry(Written):
    id: str = ""
    raw: str = ""
    label: str = ""
    config: dict[str, Any] = Field({})


class Source(NamedTuple):
    names: list[str]
    text: str | None
    """None if only code or a service can make it."""
    path: Path | None
    """The file that holds this prompt and nothing else."""
    entry: _Entry


class Prompt(NamedTuple):
    paths: list[str]
    files: dict[str, File]
    templates: list[str]
    is_chat: bool
    dumps: dict[str, str]
    """Columns that stand for `name | dump`, each with that template."""


def choose_prompt(project: Project, wanted: str | None) -> Source:
    written = project.config.get("prompts")
    if isinstance(written, dict):
        written = [{"raw": raw, "label": label} for raw, label in written.items()]
    options: list[Source] = []
    for number, entry in enumerate(listed(written), 1):
        where = f"{project.file}, prompt {number}"
        if isinstance(entry, list):
            entry = json.dumps(entry)
        options += _sources(
            project, validate(_Entry, {"raw": entry} if isinstance(entry, str) else entry, where), where
        )
    return choose(options, wanted, "prompt", project.file)


def _sources(project: Project, entry: _Entry, where: str) -> Iterator[Source]:
    raw, labels = entry.raw or entry.id, [name for name in (entry.label, entry.id) if name]
    if not raw.strip():
        raise mistake(where, "it is empty.", "Give its text or its file, alone or under 'raw'.")
    is_path = _PATH.fullmatch(raw)
    if _ELSEWHERE.match(raw) or (is_path and CODE.search(raw)):
        yield Source([*labels, raw], None, None, entry)
    elif not is_path:
        yield Source([*labels, raw], raw, None, entry)
    else:
        for path in project.find_all(raw, where):
            names = [*labels, project.name(path), raw]
            text = project.text(path).replace("\r\n", "\n") if path.suffix in (*_TEXT, *DATA, ".jsonl") else None
            separator = {".txt": r"(?m)^[ \t]*---[ \t]*$", ".jsonl": "\n"}.get(path.suffix)
            parts = re.split(separator, text) if text and separator else []
            if len(parts) < 2 and path.suffix != ".jsonl":
                yield Source(names, text, path, entry)
                continue
            for part in filter(None, map(str.strip, parts)):
                yield Source([f"{names[0]}: {part}", *names], part, None, entry)


def translate(project: Project, findings: Findings, source: Source, name: str) -> Prompt:
    where = project.name(source.path) if source.path else f"{project.file}, prompt {quoted(source.names[0])}"
    if source.text is None:
        cure = "Write it as a .txt, .md, .json or .yaml template, or see the python runner in the manual."
        raise mistake(where, "Forge takes no prompt from code, a service or this kind of file.", cure)
    findings.unknown(source.entry.unknown, where)
    suffix = source.path.suffix if source.path else ""
    messages, as_written = _messages(source.text, suffix, where)
    dumps: dict[str, str] = {}
    templates: list[str] = []
    included: list[str] = []

    def column_for(found: re.Match[str]) -> str:
        dumps[column := f"{found[1].replace('.', '_')}_json"] = found[0]
        return f"{{{{ {column} }}}}"

    def rewrite(text: str) -> str:
        return _DUMPED.sub(column_for, respell(text))

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(convert, value)]
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if is_reference(value) and suffix in DATA:
            path = project.find(value, where)
            value = project.text(path)
            if rewrite(value) == value:
                templates.append(value)
                included.append(project.name(path))
                # Forge drops a file's last newline, and promptfoo keeps it.
                return f"{{% include {json.dumps(included[-1], ensure_ascii=False)} %}}" + "\n" * value.endswith("\n")
        templates.append(rewrite(value))
        return templates[-1]

    original = source.text if messages is None else messages
    converted = convert(original)
    if source.path and as_written and converted == original:
        sent = source.text.strip() if suffix == ".txt" else source.text
        if messages is None and sent != source.text.removesuffix("\n"):
            findings.note(f"Forge sends {where} without its last newline, so white space at its ends differs.")
        return Prompt([where], {}, templates, messages is not None, dumps)
    if messages is None:
        path, text = f"prompts/{name}.txt", converted.strip() if suffix == ".txt" else converted
    else:
        path, text = f"prompts/{name}.json", json.dumps(converted, indent=2, ensure_ascii=False)
    if (project.root / path).exists() and (project.root / path).read_bytes() != f"{text}\n".encode():
        path = path.replace("prompts/", "prompts/forge/", 1)
    findings.note(f"The prompt is now {path}. Edits to {where if source.path else 'the original'} are not gated.")
    paths = [path, *dict.fromkeys(included)]
    return Prompt(paths, {path: File(f"{text}\n".encode())}, templates, messages is not None, dumps)


def is_conversation(text: str) -> bool:
    return bool(re.match(r"\s*(- role:|\[\s*\{\s*\")", text))


def _messages(text: str, suffix: str, where: str) -> tuple[Any, bool]:
    """The messages if it is a conversation, and whether Forge can read them from the file as it is."""
    if suffix not in DATA and not is_conversation(text):
        return None, True
    if suffix in YAML or text.lstrip().startswith("-"):
        try:
            return parse_data(text, where), suffix in YAML
        except ForgeError:
            return parse_data(
                re.sub(r"(?m)(?<=content: )\{\{.*", lambda found: json.dumps(found[0]), text), where
            ), False
    for attempt in (text, _DUMPED.sub(r'"{{ \1 }}"', text)):
        try:
            return json.loads(attempt), suffix == ".json" and attempt == text
        except (ValueError, RecursionError) as error:
            reason = str(error)
    cure = "Make it a list of messages with every tag inside a string. A loop cannot add messages in Forge."
    raise mistake(where, f"this is not valid JSON as it is written: {reason}.", cure)
