"""What a new Session freezes: its provider, its policy, and the active prompts and skills."""

import json
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import Files, content_hash
from forge.protocol.session_commands import CreateSession
from forge.protocol.session_policy import Policy
from forge.protocol.session_state import Pin
from forge.session.home import Home
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.layout import ledger_commit
lazy from forge.protocol.yaml_values import Document
lazy from forge.store.active import ActiveVersionStore
lazy from forge.store.repository import Store
lazy from forge.store.tree import Tree
lazy from forge.workspace.feeds import StoreFeed
lazy from forge.workspace.prompts import Prompt
lazy from forge.workspace.restore import follow

GROUNDING = "You are an agent working in the folder {root}. Use the tools to do what the user asks, then answer."
SKILLS = "Skills are instructions for particular tasks. When one fits, read its file first, and follow it."


class Version(NamedTuple):
    kind: str
    files: Files
    prompt: str | None = None
    """The file to render. Left out, the only one."""


def freeze(home: Home, asked: CreateSession) -> dict[str, Any]:
    """The payload of `session.created`."""
    config = home.config()
    name = asked.provider or config.agent.provider or _usual_provider(config)
    provider = config.provider(name, "The Session")
    if provider.api == "replay" and not home.adapters.chat:
        hint = f'Name one with api = "openai", "anthropic" or "python", as `provider` under [agent] in {CONFIG_FILE}.'
        raise ForgeError(
            Code.VALIDATION, f"Provider '{name}' replays a recording, so it cannot run an agent.", hint=hint
        )
    pins, prompts, skills = [], [], []
    named = config.agent.prompts if asked.prompts is None else asked.prompts
    for target, version in _versions(home, config, "prompt", named):
        if (text := _instructions(target, version, is_named=named is not None)) is not None:
            pins.append(Pin(target=target, kind="prompt", content_hash=content_hash(version.files)))
            prompts.append(text)
    named = config.agent.skills if asked.skills is None else asked.skills
    for target, version in _versions(home, config, "skill", named):
        pins.append(Pin(target=target, kind="skill", content_hash=content_hash(version.files)))
        skills += _skills(target, version.files, _unpacked(home.skills, version.files))
    parts = [GROUNDING.format(root=home.root), *prompts, asked.instructions, skills and "\n".join([SKILLS, *skills])]
    return {
        "provider": name,
        "model": provider.model or provider.function,
        "provider_settings": provider.model_dump(mode="json", exclude_defaults=True),
        "workspace": str(home.root),
        "instructions": "\n\n".join(str(part) for part in parts if part),
        "pins": [pin.to_json() for pin in pins],
        "policy": Policy().changed(config.agent).changed(asked.policy).to_json(),
    }


def withdrawn(home: Home, pins: Iterable[Pin]) -> str | None:
    """Why the Session must not go on, if a rollback has withdrawn a version that it pins."""
    if home.adapters.versions is None and (active := _active(home)):
        for pin in pins:
            if pin.target in active.targets() and pin.content_hash in active.get(pin.target).withdrawn:
                return withdrawal(pin.target, pin.content_hash)
    return None


def withdrawal(target: str, version: str) -> str:
    return f"A rollback withdrew version {version[:12]} of '{target}'."


def _active(home: Home) -> ActiveVersionStore | None:
    if not home.workspace.store_path.exists():
        return None
    store = Store(home.workspace.store_path)
    return ActiveVersionStore(Tree(store, ledger_commit(store)))


def _usual_provider(config: Config) -> str:
    live = [name for name, provider in config.providers.items() if provider.api != "replay"]
    if "default" in live or len(live) == 1:
        return "default" if "default" in live else live[0]
    hint = f"Name one of {', '.join(live)} as `provider` under [agent]." if live else None
    hint = hint or "Add a [providers.NAME] table with its api, model and, for a local server, base_url."
    raise ForgeError(Code.VALIDATION, f"{CONFIG_FILE} does not say which model the agent uses.", hint=hint)


def _versions(home: Home, config: Config, kind: str, named: Iterable[str] | None) -> Iterator[tuple[str, Version]]:
    given = home.adapters.versions
    known = [name for name, one in (config.targets if given is None else given).items() if one.kind == kind]
    if named is None and given is None and known:
        # One that `forge init` has not registered has no active version yet.
        registered = active.targets() if (active := _active(home)) else []
        known = [name for name in known if name in registered]
    for name in dict.fromkeys(known if named is None else named):
        if name not in known:
            raise ForgeError(Code.VALIDATION, f"There is no {kind} target '{name}'.", hint=suggest(name, known))
        if given is not None:
            yield name, given[name]
        elif found := StoreFeed(name, home.workspace)():
            yield name, Version(kind, found[1], found[0].prompt)


def _instructions(target: str, version: Version, *, is_named: bool) -> str | None:
    """None for a prompt that is some application's template."""
    path = version.prompt or (next(iter(version.files)) if len(version.files) == 1 else None)
    prompt = Prompt(path, lambda name: file.data if (file := version.files.get(name)) else None) if path else None
    if prompt and not prompt.variables():
        messages = prompt.render({})
        if all(one["role"] in ("system", "user") and isinstance(one["content"], str) for one in messages):
            return "\n\n".join(one["content"] for one in messages)
    if is_named:
        hint = "An agent's instructions are one file of text that has no variables."
        raise ForgeError(Code.VALIDATION, f"The prompt '{target}' cannot instruct an agent.", hint=hint)
    return None


def _skills(target: str, files: Files, folder: Path) -> list[str]:
    """A line for each. The model reads a skill whole only when it needs it."""
    lines = []
    for path in sorted(path for path in files if posixpath.basename(path).casefold() == "skill.md"):
        data = files[path].data
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace"))
        found = re.match(r"\s*+---[^\S\n]*+\n(.*?)\n---", text, re.DOTALL)
        header: Any = None
        with suppress(ForgeError):
            header = Document(found[1][: 2**14], path, typed=False).value() if found else None
        # People often leave a colon unquoted in a description, which is not YAML.
        header = (
            header if isinstance(header, dict) else dict(re.findall(r"(?m)^(\w+): *(.*)", found[1] if found else ""))
        )
        fields = {key.lower(): " ".join(value.split()) for key, value in header.items() if isinstance(value, str)}
        name = fields.get("name") or posixpath.basename(posixpath.dirname(path)) or target
        description = fields.get("description") or " ".join(text[found.end() if found else 0 :][:200].split())
        lines.append(f"- {name[:64]}: {description[:1024]} (file: {folder / path})")
    return lines


def _unpacked(skills: Path, files: Files) -> Path:
    """The released files rather than the working ones, which are a draft. A folder appears whole or not at all."""
    folder = skills / content_hash(files)[:16]
    if not folder.exists():
        skills.mkdir(parents=True, exist_ok=True)
        (skills / ".gitignore").write_text("*\n")
        with tempfile.TemporaryDirectory(dir=skills) as scratch:
            Path(scratch, "new").mkdir()
            follow(Path(scratch, "new"), {}, files)
            try:
                Path(scratch, "new").rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder
