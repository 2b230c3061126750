"""What a Session may do, and what it is set up with."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from forge.protocol.records import Record, Settings


class _Rules(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)

    max_steps: int = Field(default=100, ge=1, le=100_000)
    """Replies of the model in one Turn."""
    max_cost: float | None = Field(default=None, gt=0)
    """US dollars in one Turn. No further reply is asked for once it is reached."""
    on_close: Literal["cancel", "wait"] = "cancel"
    """What closing the Session does to a Turn under way."""
    approvals: Literal["on-request", "always", "never"] | None = None
    """In place of the workspace's setting for tools."""
    tools: tuple[str, ...] | None = None
    """The only tools that the model is offered. Left out, all of them."""
    checkpoints: bool = True
    """Whether the workspace is saved around changes, so that they can be undone."""


class Policy(Record, _Rules):
    """As a Session stores it."""

    def changed(self, change: PolicyChange) -> Policy:
        given = change.model_fields_set & _Rules.model_fields.keys()
        return self.model_copy(update={name: getattr(change, name) for name in given})


class PolicyChange(Settings, _Rules):
    """As a person gives it. Only the keys that are present count."""


class AgentSettings(PolicyChange):
    """The `[agent]` table of `.pulsing/forge.toml`."""

    provider: str | None = None
    """Needed if there are several, and none is named `default`."""
    prompts: tuple[str, ...] | None = None
    """The targets whose active text instructs the agent. Left out, each prompt that has no variables."""
    skills: tuple[str, ...] | None = None
    """Left out, each skill target."""
