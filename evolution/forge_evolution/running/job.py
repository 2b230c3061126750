"""What is to be evaluated, and how."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.protocol.provider import ProviderConfig
from forge.store.content import Artifact
from forge.workspace.layout import Workspace
from forge_evolution.judge import Judge
from forge_evolution.model_choice import chosen
from forge_evolution.records import Proof

BASELINE, CANDIDATE = SIDES = ("baseline", "candidate")


@dataclass(frozen=True)
class Options:
    full: bool = False
    cache: bool = True
    max_calls: int | None = None
    max_cost: float | None = None
    allow_broken_baseline: bool = False
    charge: Callable[[int], None] | None = None
    """See `Budget`."""
    cluster: str | None = None
    """Any node's address. The versions then run on that cluster."""


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    sandbox: str
    judge: Judge
    baseline: Files
    candidate: Files
    options: Options
    run: str
    """Names the saved replies. A job with the name of an unfinished one resumes it."""
    started: datetime
    keep: Callable[[bytes, str], Artifact]
    """Stores an artifact, given its media type."""
    progress: Callable[[int, int], None]
    """Told the trials done, and the most that there may be."""
    prompts: Mapping[str, str | None] = field(default_factory=dict)
    """The file that a side serves, where that may not be the one that the judge names."""
    proof: Proof | None = None
    watch: Callable[[dict[str, Any]], None] = lambda row: None
    """Shown each trial's row of results as it comes."""

    def files(self, side: str) -> Files:
        return self.baseline if side == BASELINE else self.candidate

    def provider_names(self, side: str) -> tuple[str, ...]:
        """Those that this side may call: several if it routes, and none if its program gets no model."""
        chosen = self.judge.chosen_provider
        return (f"{chosen} ({side})",) if chosen else self.judge.runner_providers

    def provider_files(self, name: str) -> Files:
        """A side's own choice of model runs the code of the provider that it was made from."""
        return self.judge.provider_files[name if name in self.judge.providers else self.judge.chosen_provider or ""]

    @cached_property
    def providers(self) -> dict[str, ProviderConfig]:
        """The judge's, and one for each side where the versions choose their own model."""
        providers = dict(self.judge.providers)
        if name := self.judge.chosen_provider:
            for side in SIDES:
                own = chosen(providers[name], self.files(side), self.judge.suite.runner.tunable)
                providers |= dict.fromkeys(self.provider_names(side), own)
        return providers


class InvalidCandidate(ForgeError):
    def __init__(self, problem: str) -> None:
        hint = "Correct it, then make a new Candidate."
        super().__init__(Code.VALIDATION, f"The Candidate is invalid. {problem}", hint=hint)


def broken_baseline(problem: str) -> ForgeError:
    return ForgeError(
        Code.VALIDATION,
        f"The baseline cannot run, so anything would beat it. {problem}",
        hint="Correct the suite. If this change is the repair, add --allow-broken-baseline.",
    )
