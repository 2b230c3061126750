"""`.pulsing/forge.toml`: the targets of a workspace and the models that judge them."""

import posixpath
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import is_confined
from forge.protocol.provider import ProviderConfig
from forge.protocol.records import Settings
from forge.protocol.session_policy import AgentSettings
from forge.workspace.tool_settings import ToolSettings

CONFIG_FILE = ".pulsing/forge.toml"

Kind = Literal["prompt", "skill", "workflow", "tool_schema", "provider", "routing", "code"]


def workspace_path(path: str) -> str:
    normal = posixpath.normpath(path)
    if not is_confined(normal):
        raise ValueError(f"'{path}' must be a relative path to something inside the workspace, and not in .git.")
    return normal


def target_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("a target's name is up to 64 letters, digits, '-' and '_', and starts with a letter or digit.")
    return name


def place_url(url: str) -> str:
    if not url.strip() or re.search(r"://[^/]*:[^/]*@", url):
        raise ValueError("must be a path or an fsspec URL with no password in it. Give credentials in the environment.")
    return url


WorkspacePath = Annotated[str, AfterValidator(workspace_path)]
Url = Annotated[str, AfterValidator(place_url)]


class TargetConfig(Settings):
    kind: Kind = "prompt"
    paths: tuple[WorkspacePath, ...] = Field(min_length=1)
    suite: WorkspacePath
    policy: WorkspacePath
    publish: Url | None = None
    observations: Url | None = None


class Config(Settings):
    sandbox: Literal["auto", "bwrap", "restricted", "seatbelt"] = "auto"
    artifacts: Url | None = None
    targets: dict[Annotated[str, AfterValidator(target_name)], TargetConfig] = Field(default_factory=dict)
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
