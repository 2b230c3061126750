"""The workspaces that `forge demo` makes."""

from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomli_w

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File
from forge.protocol.provider import NO_TEMPERATURE, ProviderConfig
from forge.store.repository import Store
from forge.workspace.config import CONFIG_FILE, Kind
from forge.workspace.layout import LOCAL_STORE
from forge.workspace.restore import materialize
from forge.workspace.settings import validate
from forge.workspace.sources import read_folder
from forge_evolution.policy import recommend
from forge_evolution.starter import SUITES

RECORDED_MODEL = "SmolLM2-360M-Instruct"
PARAMS = {"temperature": 0, "max_tokens": 8}

Starter = Literal["skill", "workflow", "tool_schema", "code"]


class Example(NamedTuple):
    kind: Kind
    path: str
    metric: str
    cases: int
    shared: tuple[str, ...] = ()
    """What its suite uses from outside its own folder."""


EXAMPLES = {
    "triage": Example("prompt", "prompts/triage.yaml", "accuracy", 200, ("tickets.csv",)),
    "routing": Example("workflow", "workflows/routing.toml", "accuracy", 200, ("tickets.csv",)),
    "changelog": Example("skill", "skills/changelog/SKILL.md", "recorded", 3),
    "orders": Example("tool_schema", "tools/orders.yaml", "right_call", 10),
    "pricing": Example("code", "src/pricing.py", "tests", 5),
}


def create(folder: Path | None, live: dict[str, Any] | None) -> Path:
    """`live` holds the keys of a provider that answers in place of the recording."""
    recorded = {"api": "replay", "model": RECORDED_MODEL, "recording": "suites/triage/replies.jsonl"}
    return _lay_out(folder, ["triage", "routing"], _with_params(live or recorded, PARAMS))


def create_starter(folder: Path | None, kind: Starter, live: dict[str, Any] | None) -> tuple[Path, str]:
    """A workspace with one target of that kind, and the target's name."""
    name = next(name for name, example in EXAMPLES.items() if example.kind == kind)
    if not (SUITES / name / "stand_in.py").exists():
        if live:
            raise ForgeError(Code.VALIDATION, f"The {kind} starter calls no model.", hint="Leave out --model.")
        return _lay_out(folder, [name], None), name
    stand_in = {"api": "python", "function": f"suites/{name}/stand_in.py:answer", "concurrency": 1}
    return _lay_out(folder, [name], _with_params(live or stand_in, {"temperature": 0})), name


def _with_params(provider: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """A model that takes no temperature may think before it answers, so a few tokens would not do for it either."""
    return provider if NO_TEMPERATURE.search(provider.get("model", "")) else {**provider, "params": params}


def _lay_out(folder: Path | None, names: list[str], provider: dict[str, Any] | None) -> Path:
    if folder is None:
        folders = (Path("forge-demo" if number == 1 else f"forge-demo-{number}") for number in count(1))
        folder = next(place for place in folders if not place.exists())
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ForgeError(Code.VALIDATION, f"{folder} is not empty.", hint="Name a new folder.")
    policy, first = ".pulsing/policies/default.toml", EXAMPLES[names[0]]
    targets = {
        name: {"kind": EXAMPLES[name].kind, "paths": [EXAMPLES[name].path], "suite": f"suites/{name}", "policy": policy}
        for name in names
    }
    config: dict[str, Any] = {"targets": targets}
    if provider:
        validate(ProviderConfig, provider, "The model")
        config["providers"] = {"default": provider}
    suites = read_folder(SUITES.resolve(), [*names, *first.shared, "README.md"])
    files = {f"suites/{path}": file for path, file in suites.items()}
    files[CONFIG_FILE] = File(tomli_w.dumps(config).encode())
    files[policy] = File(recommend(first.cases, first.metric)[0].encode())
    materialize(folder, files)
    # Made first, so that a demo inside someone's repository leaves nothing in its git directory.
    Store.create(folder / LOCAL_STORE)
    for name in names:
        use_version(folder, name, "first")
    return folder


def version_file(target: str, version: str) -> str:
    return f"suites/{target}/versions/{version}{Path(EXAMPLES[target].path).suffix}"


def use_version(folder: Path, target: str, version: str) -> None:
    materialize(folder, {EXAMPLES[target].path: File((folder / version_file(target, version)).read_bytes())})
