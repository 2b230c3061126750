"""`provider` and `routing` targets: files that choose a model, but never where requests and keys go."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from forge.protocol.errors import Code, ForgeError, suggest
from forge.protocol.files import Files
from forge.protocol.mistakes import mistake, quoted
from forge.protocol.provider import REACHING, ProviderConfig
from forge.protocol.records import Settings
from forge.workspace.routing import Routing
from forge.workspace.settings import parse_toml, validate
lazy from forge.providers.dialects import overlay

_Share = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Tokens = Annotated[int, Field(ge=1)]
_Word = Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]


class _Parameters(BaseModel):
    """Listing what is harmless, rather than what reaches out, keeps a vendor's next parameter shut."""

    model_config = ConfigDict(strict=True, defer_build=True)

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    seed: int | None = None
    max_tokens: _Tokens | None = None
    max_completion_tokens: _Tokens | None = None
    stop: str | list[str] | None = None
    stop_sequences: list[str] | None = None
    logit_bias: dict[str, float] | None = None
    reasoning_effort: _Word | None = None
    verbosity: _Word | None = None
    service_tier: _Word | None = None
    thinking: dict[str, _Word | int] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None


class _Checked(BaseModel):
    params: _Parameters


class ModelChoice(Settings):
    model: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)

    @field_validator("model")
    @classmethod
    def _name_not_address(cls, model: str) -> str:
        # Some gateways read "huggingface/https://host" as an address.
        if not re.fullmatch(r"[\w@][\w.:/@+-]{0,199}", model, re.ASCII) or re.search(":/|//", model):
            raise ValueError("must be a model's name, such as gpt-4o-mini, and never a URL.")
        return model


def chosen(provider: ProviderConfig, files: Files, tunable: Collection[str]) -> ProviderConfig:
    path, choice = _only_file(ModelChoice, files, "provider")
    allowed = [*_Parameters.model_fields, *(name for name in tunable if not REACHING.search(name))]
    for name in choice.params:
        if name not in allowed:
            cure = f"{suggest(name, allowed)} A suite can allow more with runner.tunable."
            if REACHING.search(name):
                cure = "It could send a request or a key elsewhere. Only .pulsing/forge.toml may set it."
            raise mistake(path, f"params: a target cannot set {quoted(name)}.", cure)
    validate(_Checked, {"params": choice.params}, path)
    changes: dict[str, Any] = {"params": overlay(provider.params, choice.params)}
    if choice.model not in (None, provider.model):
        if provider.record:
            what = f"the provider records {quoted(provider.record)}, whose own model would answer for this one."
            raise mistake(path, what, "Compare models on a live provider.")
        changes |= {"model": choice.model, "prices": None, "context_window": None}
    return validate(ProviderConfig, provider.model_dump() | changes, path)


def routed(files: Files, providers: Collection[str], columns: Collection[str]) -> Routing:
    """`providers` and `columns` are all that the suite lets a version name."""
    path, routing = _only_file(Routing, files, "routing")
    places = {"default": routing.default}
    for number, route in enumerate(routing.routes, 1):
        places[f"routes[{number}].provider"] = route.provider
        if unknown := [column for column in route.when if column not in columns]:
            what = f"routes[{number}].when: {quoted(unknown[0])} is not a column that a version may see."
            raise mistake(path, what, suggest(unknown[0], columns))
    for place, name in places.items():
        if name not in providers:
            what = f"{place}: {quoted(name)} is not among the suite's runner.providers."
            raise mistake(path, what, suggest(name, providers))
    return routing


def _only_file[Model: BaseModel](model: type[Model], files: Files, kind: str) -> tuple[str, Model]:
    if len(files) != 1 or not min(files).endswith(".toml"):
        message = f"A {kind} target is one TOML file, not {', '.join(files)}."
        raise ForgeError(Code.VALIDATION, message, hint="Name only that file in `paths`.")
    ((path, file),) = files.items()
    return path, parse_toml(model, file.data, path)
