"""The workspace that `forge demo` plays in."""

from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File
from forge.protocol.provider import ProviderConfig
from forge.store.repository import Store
from forge.workspace.config import CONFIG_FILE
from forge.workspace.layout import LOCAL_STORE
from forge.workspace.restore import materialize
from forge.workspace.settings import validate
from forge.workspace.sources import read_folder
from forge_evolution.policy import recommend
from forge_evolution.starter import SUITES

RECORDED_MODEL = "SmolLM2-360M-Instruct"
PARAMS = {"temperature": 0, "max_tokens": 8}
FILES = {"triage": "prompts/triage.yaml", "routing": "workflows/routing.toml"}
_KINDS = {"triage": "prompt", "routing": "workflow"}
_TICKETS = 200


def create(folder: Path | None, live: dict[str, Any] | None) -> Path:
    """`live` holds the keys of a provider that answers in place of the recording."""
    if folder is None:
        names = (Path("forge-demo" if number == 1 else f"forge-demo-{number}") for number in count(1))
        folder = next(name for name in names if not name.exists())
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ForgeError(Code.VALIDATION, f"{folder} is not empty.", hint="Name a new folder.")
    recorded = {"api": "replay", "model": RECORDED_MODEL, "recording": "suites/triage/replies.jsonl"}
    provider = {**(live or recorded), "params": PARAMS}
    validate(ProviderConfig, provider, "The model")
    targets = {
        name: {
            "kind": _KINDS[name],
            "paths": [path],
            "suite": f"suites/{name}",
            "policy": ".pulsing/policies/default.toml",
        }
        for name, path in FILES.items()
    }
    files = {f"suites/{path}": file for path, file in read_folder(SUITES.resolve(), ["**"]).items()}
    files[CONFIG_FILE] = File(tomli_w.dumps({"targets": targets, "providers": {"default": provider}}).encode())
    files[".pulsing/policies/default.toml"] = File(recommend(_TICKETS, "accuracy")[0].encode())
    materialize(folder, files)
    # Made first, so that a demo inside someone's repository leaves nothing in its git directory.
    Store.create(folder / LOCAL_STORE)
    for target in FILES:
        use_version(folder, target, "first")
    return folder


def version_file(target: str, version: str) -> str:
    return f"suites/{target}/versions/{version}{Path(FILES[target]).suffix}"


def use_version(folder: Path, target: str, version: str) -> None:
    materialize(folder, {FILES[target]: File((folder / version_file(target, version)).read_bytes())})
