"""`forge doctor`"""

import os
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

import forge
from forge.cli.shell import NO, Json, new_app, no_controller
from forge.cli.terminal import emit, styled, table
from forge.environment import ForgeEnvironment
from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.protocol.text import counted
from forge.sandbox import select
from forge.store.repository import Store
from forge.tools import ripgrep
from forge.workspace import git
from forge.workspace.config import Config
from forge.workspace.controller import find_controller
from forge.workspace.layout import Workspace

app = new_app()


@app.command()
def doctor(json: Json = False) -> int:
    """Check this machine and this workspace. Calls no model."""
    checks: list[dict[str, str | bool]] = []
    config = Config()

    def check(name: str, look: Callable[[], str]) -> None:
        try:
            checks.append({"name": name, "ok": True, "detail": look()})
        except ForgeError as error:
            checks.append({"name": name, "ok": False, "detail": f"{error.message} {error.hint or ''}".strip()})

    def read_workspace() -> str:
        nonlocal config
        if (workspace := Workspace.find(Path())) is None:
            return "none here; `forge init` starts one"
        config = workspace.config()
        if not workspace.store_path.exists():
            if not config.targets:
                return f"{workspace.root}, with no targets"
            raise ForgeError(Code.VALIDATION, f"{workspace.root} has no ledger yet.", hint="Run `forge init`.")
        return f"{workspace.root}, with its store at {Store(workspace.store_path).path}"

    check("forge", lambda: f"{forge.__version__} on Python {platform.python_version()}")
    check("controller", _controller)
    check("git", lambda: git.text(git.run(Path(), "--version")))
    check("ripgrep", ripgrep.locate)
    check("workspace", read_workspace)
    check("sandbox", lambda: select(os.environ.get("FORGE_SANDBOX") or config.sandbox).name)
    if "tools" in config.model_fields_set:
        check("tools", _tools)
    for name, provider in config.providers.items():
        check(f"provider {name}", partial(_provider, provider))
    healthy = all(found["ok"] for found in checks)
    if json:
        emit({"ok": healthy, "checks": checks})
    else:
        marks = {True: styled("ok", "green"), False: styled("problem", "red")}
        table([(marks[bool(found["ok"])], str(found["name"]), str(found["detail"])) for found in checks])
    return 0 if healthy else NO


def _controller() -> str:
    if found := find_controller():
        return found
    raise no_controller()


def _tools() -> str:
    with ForgeEnvironment().runtime() as runtime:
        return counted(len(runtime.tools()), "tool")


def _provider(provider: ProviderConfig) -> str:
    if unset := [name for name in provider.variables if not os.environ.get(name)]:
        raise ForgeError(Code.PROVIDER_ERROR, f"{unset[0]} is not set.", hint="Set it to the API key.")
    if provider.function:
        return f"calls {provider.function}"
    return f"{provider.model} at {provider.url}" if provider.url else f"replays {provider.recording}"
