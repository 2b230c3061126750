"""The model that a proposer asks, which need not be the one that the suite runs on."""

import copy

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.provider import ProviderConfig
from forge.workspace.config import Config
from forge.workspace.provider_code import provider_code
from forge.workspace.sources import Source
from forge_evolution.judge import Judge

PROPOSING = "proposer"
"""The side that its replies are saved under."""

_ROOM_TO_WRITE = 4096
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SHAPE_OF_AN_ANSWER = ("stop", "stop_sequences", "response_format", "tools", "tool_choice", "logit_bias", "grammar")


class ProposingModel:
    """By default the suite's own, freed of the params that make its replies short answers."""

    def __init__(self, config: Config, source: Source, gate: Judge, named: str | None) -> None:
        own = gate.suite.runner.provider_name
        name = named or own or ("default" if "default" in config.providers else None)
        provider = config.provider(name, "--provider") if name else None
        if provider and provider.record:
            provider = config.provider(provider.record, f"The provider '{name}'")
        self.name = name if provider and provider.api != "replay" else None
        if named and not self.name:
            raise self.missing()
        self.providers = {self.name: _freed(provider) if name == own else provider} if self.name and provider else {}
        self._code: dict[str, Files] = {
            name: {path: file for path, file in provider_code(name, live, source).items() if path != gate.cases_file}
            for name, live in self.providers.items()
        }

    def added_to(self, judge: Judge) -> Judge:
        """A copy whose only provider is this one."""
        judge = copy.copy(judge)
        judge.providers, judge.provider_files = self.providers, self._code
        judge.target = judge.target.model_copy(update={"kind": "prompt"})
        return judge

    def missing(self) -> ForgeError:
        return ForgeError(
            Code.VALIDATION,
            "The proposer needs a model that can answer new requests, and has none.",
            hint="Name a live provider of .pulsing/forge.toml with --provider, or use --proposer few-shot.",
        )


def _freed(provider: ProviderConfig) -> ProviderConfig:
    params = {key: value for key, value in provider.params.items() if key not in _SHAPE_OF_AN_ANSWER}
    params |= {key: max(params[key], _ROOM_TO_WRITE) for key in _LIMITS if isinstance(params.get(key), int)}
    return provider.model_copy(update={"params": params})
