"""A `provider` target: a file that chooses the model and its parameters, but never where requests and keys go."""

from typing import Any

from pydantic import Field, field_validator

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.provider import ProviderConfig
from forge.protocol.records import Settings
from forge.workspace.settings import parse_toml, validate

# With these the vendor would reach other hosts on a Candidate's behalf.
_REACHING = ("tools", "mcp_servers", "web_search_options", "container", "plugins")


class ModelChoice(Settings):
    model: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)

    @field_validator("params")
    @classmethod
    def _stay_with_the_model(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reaching := [name for name in _REACHING if name in params]:
            raise ValueError(f"move '{reaching[0]}' to the provider in .pulsing/forge.toml. A target cannot set it.")
        return params


def chosen(provider: ProviderConfig, files: Files) -> ProviderConfig:
    if len(files) != 1 or not min(files).endswith(".toml"):
        hint = 'Write `model = "NAME"` and `params = { ... }` in one .toml file, and name only that in `paths`.'
        raise ForgeError(Code.VALIDATION, f"A provider target is one TOML file, not {', '.join(files)}.", hint=hint)
    ((path, file),) = files.items()
    choice = parse_toml(ModelChoice, file.data, path)
    model = choice.model or provider.model
    prices = provider.prices if model == provider.model else None
    changes = {"model": model, "params": provider.params | choice.params, "prices": prices}
    return validate(ProviderConfig, provider.model_dump() | changes, path)
