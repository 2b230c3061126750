"""`.pulsing/forge.toml`: the targets of a workspace and the models that judge them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import workspace_path
from forge.protocol.provider import ProviderConfig
from forge.protocol.records import Settings
from forge.protocol.session_policy import AgentSettings
from forge.workspace.tool_settings import ToolSettings

CONFIG_FILE = ".pulsing/forge.toml"

Kind = Literal["prompt", "skill", "workflow", "tool_schema", "provider", "routing", "code"]


def plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("a name is up to 64 letters, digits, '-' and '_', and starts with a letter or digit.")
    return name


def place_url(url: str) -> str:
    if not url.strip() or re.search(r"://[^/]*:[^/]*@", url):
        raise ValueError("must be a path or an fsspec URL with no password in it. Give credentials in the environment.")
    return url


WorkspacePath = Annotated[str, AfterValidator(workspace_path)]
Url = Annotated[str, AfterValidator(place_url)]


class TargetConfig(Settings):
    kind: Kind = "prompt"
    """Sets the risk level. L0: `prompt`, `skill`, `workflow`. L1: `tool_schema`, `provider`, `routing`. L2: `code`."""
    paths: tuple[WorkspacePath, ...] = Field(min_length=1)
    """Files, folders or globs. Folders and globs leave out `.env` files and what git ignores."""
    suite: WorkspacePath
    """A suite's folder, or its TOML file."""
    policy: WorkspacePath
    """A policy's file."""
    publish: Url | None = None
    """A path or fsspec URL, where each promotion and rollback is published."""
    observations: Url | None = None
    """A path or fsspec URL, where applications leave results."""


class Config(Settings):
    sandbox: Literal["auto", "bwrap", "restricted", "seatbelt"] = "auto"
    """The sandbox's backend. `FORGE_SANDBOX` outranks it."""
    artifacts: Url | None = None
    """An fsspec URL for large raw results, which then stay out of the ledger."""
    targets: dict[Annotated[str, AfterValidator(plain_name)], TargetConfig] = Field(default_factory=dict)
    providers: dict[str, ProviderConfig] = Field(default_factory=dict)
    tools: ToolSettings = Field(default_factory=ToolSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)

    def target(self, name: str) -> TargetConfig:
        if name not in self.targets:
            hint = suggest(name, self.targets) if self.targets else "Add one: forge target add PATH --cases FILE"
            raise ForgeError(Code.VALIDATION, f"{CONFIG_FILE} has no target '{name}'.", hint=hint)
        return self.targets[name]

    def provider(self, name: str, wanted_by: str) -> ProviderConfig:
        if name not in self.providers:
            raise ForgeError(
                Code.VALIDATION,
                f"{wanted_by} uses the provider '{name}', which {CONFIG_FILE} does not define.",
                hint=suggest(name, self.providers) if self.providers else f"Add a [providers.{name}] table there.",
            )
        return self.providers[name]
