"""`suite.toml`: the cases, how a version is run on one, and how the output is scored."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from forge.protocol.provider import VariableName
from forge.protocol.records import Settings
from forge_evolution.scorers import ScorerSpec

_PROGRAM_KEYS = {"python", "files", "hosts", "env", "read_only", "processes"}
_KEYS_BY_TYPE = {"prompt": {"prompt"}, "python": {"function"} | _PROGRAM_KEYS, "command": {"command"} | _PROGRAM_KEYS}


class RunnerSettings(Settings):
    type: Literal["prompt", "python", "command"] = "prompt"
    provider: str | None = None
    prompt: str | None = None
    function: str | None = None
    command: Annotated[tuple[str, ...], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)] = ()
    python: str | None = None
    files: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    env: tuple[VariableName, ...] = ()
    read_only: tuple[str, ...] = ()
    processes: Annotated[int, Field(gt=0, le=256)] | None = None
    timeout: PositiveFloat = 60
    memory_mb: Annotated[int, Field(ge=64)] = 2048

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        others = set().union(*_KEYS_BY_TYPE.values()) - _KEYS_BY_TYPE[self.type]
        if misplaced := sorted(self.model_fields_set & others):
            raise ValueError(f"a {self.type} runner has no use for '{misplaced[0]}'. Remove it, or change `type`.")
        if self.type == "python" and not self.function:
            raise ValueError('a python runner needs a function, such as function = "run.py:answer".')
        if self.type == "command" and not self.command:
            raise ValueError('a command runner needs a command, such as command = ["node", "run.js"].')
        return self

    @property
    def provider_name(self) -> str | None:
        """A program gets a model only if the suite names one."""
        return self.provider or ("default" if self.type == "prompt" else None)


class BudgetSettings(Settings):
    calls: PositiveInt | None = None
    dollars: PositiveFloat | None = None


class Suite(Settings):
    version: str = "1"
    cases: str
    train: str | None = None
    slice_by: str | None = None
    hidden: tuple[str, ...] = ()
    scorer_files: tuple[str, ...] = ()
    scorer_python: str | None = None
    runner: RunnerSettings = Field(default_factory=RunnerSettings)
    scorers: tuple[ScorerSpec, ...] = ()
    budget: BudgetSettings = Field(default_factory=BudgetSettings)

    @property
    def access(self) -> set[str]:
        """All that it asks of the machine that it runs on."""
        runner = self.runner
        return {*runner.hosts, *runner.env, *runner.read_only, *filter(None, (runner.python, self.scorer_python))}
