"""`suite.toml`: the cases, how a version is run on one, and how the output is scored."""

from pydantic import Field, PositiveFloat, PositiveInt

from forge.protocol.records import Settings
from forge_evolution.running.settings import RunnerSettings
from forge_evolution.scorers import ScorerSpec


class BudgetSettings(Settings):
    calls: PositiveInt | None = None
    """The most model calls of one command."""
    dollars: PositiveFloat | None = None
    """The most that they may cost, in US dollars."""


class Suite(Settings):
    version: str = "1"
    """A label for reports."""
    cases: str
    """The file of cases."""
    train: str | None = None
    """A second file of cases: the only ones that `forge evolve` searches on."""
    slice_by: str | None = None
    """A column. A value of it that gets clearly worse rejects the Candidate."""
    hidden: tuple[str, ...] = ()
    """More columns that the runner never sees, besides the scorers' expected answers."""
    scorer_files: tuple[str, ...] = ()
    """More files for `python` and `command` scorers, frozen with the suite."""
    scorer_python: str | None = None
    """An interpreter for those scorers."""
    runner: RunnerSettings = Field(default_factory=RunnerSettings)
    scorers: tuple[ScorerSpec, ...] = ()
    budget: BudgetSettings = Field(default_factory=BudgetSettings)

    @property
    def access(self) -> set[str]:
        """All that it asks of the machine that it runs on."""
        runner = self.runner
        return {*runner.hosts, *runner.env, *runner.read_only, *filter(None, (runner.python, self.scorer_python))}
