"""`suite.toml`: the cases, how a version is run on one, and how the output is scored."""

from pydantic import Field, PositiveFloat, PositiveInt

from forge.protocol.records import Settings
from forge_evolution.running.settings import RunnerSettings
from forge_evolution.scorers import ScorerSpec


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
