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
    """How a version is run on a case. A key that does not fit the type is refused."""
    provider: str | None = None
    """Left out, a prompt or an agent gets `default`, and a program gets no model."""
    providers: tuple[str, ...] = ()
    """Those that a `routing` target may choose from."""
    tunable: tuple[str, ...] = ()
    """Parameters that a `provider` target may set, besides the usual ones."""
    prompt: str | None = None
    """For `prompt`: the file to render, if the target has several or none."""
    tools: str | None = None
    """For `prompt`: a file of tool schemas to offer the model."""
    function: str | None = None
    """For `python`: `FILE:NAME`."""
    command: Annotated[tuple[str, ...], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)] = ()
    """For `command` and `tests`. For `agent`, another agent than Forge's."""
    task: str = "task"
    """For `agent`: the column with the task, of up to 128,000 bytes."""
    workspace: str | None = None
    """For `agent`: a folder that every case starts from."""
    steps: Annotated[int, Field(gt=0, le=1000)] = 50
    """For `agent`: model calls in one case."""
    allowed_tools: tuple[str, ...] = ()
    """For Forge's own agent: the only tools that it is offered. Left out, all of them."""
    tests: tuple[str, ...] = ()
    """For `tests`: the tests and their configuration. They are frozen with the judge, so no target may include them."""
    writable: tuple[WorkspacePath, ...] = ()
    """For `tests`: empty folders for build output."""
    may_fail: tuple[str, ...] = ()
    """For `tests`: names or globs of tests that are left to the policy's rule."""
    python: str | None = None
    """An interpreter with your packages, as old as 3.9. Left out, the controller's."""
    files: tuple[str, ...] = ()
    """More of the workspace's files, frozen with the suite."""
    hosts: tuple[str, ...] = ()
    """Hosts that a program may reach, through a proxy."""
    env: tuple[VariableName, ...] = ()
    """Variables for a program. Values of 8 or more characters are blotted out of the results."""
    read_only: tuple[str, ...] = ()
    """Paths that a program may read and that are not frozen, such as `node_modules`."""
    processes: Annotated[int, Field(gt=0, le=256)] | None = None
    """Cases at once on each side. For `agent`, by default the cores, up to 4."""
    timeout: PositiveFloat = 60
    """Seconds for a case, or a run of all tests, less the wait for the model. For `agent` and `tests`, 600."""
    memory_mb: Annotated[int, Field(ge=64)] = 2048
    """For each sandbox."""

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
