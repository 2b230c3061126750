"""The `[runner]` table of a suite."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from forge.protocol.provider import VariableName
from forge.protocol.records import Settings
from forge.workspace.config import WorkspacePath

REPORT, TASK = "{report}", "{task}"

_CODE_KEYS = {"python", "files", "read_only"}
_MODEL_KEYS = {"provider", "providers", "tunable"}
_PROGRAM_KEYS = {"hosts", "env", "processes"} | _CODE_KEYS | _MODEL_KEYS
_KEYS_BY_TYPE = {
    "prompt": {"prompt", "tools"} | _MODEL_KEYS,
    "python": {"function"} | _PROGRAM_KEYS,
    "command": {"command"} | _PROGRAM_KEYS,
    "agent": {"command", "task", "workspace", "steps", "allowed_tools"} | _PROGRAM_KEYS,
    "tests": {"command", "tests", "writable", "may_fail"} | _CODE_KEYS,
}
_EXAMPLES = {
    ("python", "function"): '"run.py:answer"',
    ("command", "command"): '["node", "run.js"]',
    ("tests", "command"): f'"python -m pytest tests --junitxml={REPORT}"',
    ("tests", "tests"): '["tests"]',
}
_LONG_TIMEOUT = 600


class RunnerSettings(Settings):
    type: Literal["prompt", "python", "command", "agent", "tests"] = "prompt"
    provider: str | None = None
    providers: tuple[str, ...] = ()
    """Those that a `routing` target may choose from."""
    tunable: tuple[str, ...] = ()
    """Parameters that a `provider` target may set, besides the usual ones."""
    prompt: str | None = None
    tools: str | None = None
    function: str | None = None
    command: Annotated[tuple[str, ...], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)] = ()
    task: str = "task"
    workspace: str | None = None
    steps: Annotated[int, Field(gt=0, le=1000)] = 50
    allowed_tools: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    writable: tuple[WorkspacePath, ...] = ()
    may_fail: tuple[str, ...] = ()
    python: str | None = None
    files: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    env: tuple[VariableName, ...] = ()
    read_only: tuple[str, ...] = ()
    processes: Annotated[int, Field(gt=0, le=256)] | None = None
    timeout: PositiveFloat = 60
    memory_mb: Annotated[int, Field(ge=64)] = 2048

    @model_validator(mode="before")
    @classmethod
    def _give_long_work_longer(cls, data: Any) -> Any:
        is_long = isinstance(data, dict) and data.get("type") in ("agent", "tests")
        return {"timeout": _LONG_TIMEOUT, **data} if is_long else data

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        others = set().union(*_KEYS_BY_TYPE.values()) - _KEYS_BY_TYPE[self.type]
        if misplaced := sorted(self.model_fields_set & others):
            raise ValueError(f"a {self.type} runner has no use for '{misplaced[0]}'. Remove it, or change `type`.")
        for (kind, key), example in _EXAMPLES.items():
            if self.type == kind and not getattr(self, key):
                raise ValueError(f"a {kind} runner needs `{key}`, such as {key} = {example}.")
        if self.provider and self.providers:
            raise ValueError("give `provider`, or `providers` for a routing target, but not both.")
        if self.type == "tests" and not any(REPORT in word for word in self.command):
            raise ValueError(f"the command must write JUnit XML to {REPORT}, as in --junitxml={REPORT}.")
        if self.type == "agent" and any(TASK in word and word != TASK for word in self.command):
            raise ValueError(f"{TASK} must be a whole word of the command, so that no shell runs a task's text.")
        if self.command and self.allowed_tools:
            raise ValueError("'allowed_tools' is for Forge's own agent. Remove it, or remove `command`.")
        if self.is_session and (needless := sorted(self.model_fields_set & {"hosts", "env", *_CODE_KEYS})):
            raise ValueError(f"'{needless[0]}' is for an agent's own `command`. Remove it, or add one.")
        return self

    @property
    def is_session(self) -> bool:
        """Whether the agent is Forge's own."""
        return self.type == "agent" and not self.command

    @property
    def provider_name(self) -> str | None:
        """A program gets a model only if the suite names one."""
        return self.provider or ("default" if self.type in ("prompt", "agent") and not self.providers else None)
