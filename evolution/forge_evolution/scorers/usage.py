"""Scorers of what an attempt took rather than what it said."""

from pydantic import NonNegativeFloat

from forge.protocol.mistakes import mistake
from forge_evolution.scorers.scorer import PASS, Result, Scorer, Trial, failure


class Latency(Scorer):
    max_seconds: NonNegativeFloat

    async def check(self, trial: Trial, expected: None) -> Result:
        return PASS if trial.seconds <= self.max_seconds else failure(f"took {trial.seconds:.3g} s")


class Cost(Scorer):
    max_usd: NonNegativeFloat

    async def check(self, trial: Trial, expected: None) -> Result:
        if trial.cost is None:
            what = f"the scorer '{self.name}' needs the cost of the case, but the model's price is unknown."
            raise mistake(trial.case.place, what, "Give the provider 'prices', or remove the scorer.")
        return PASS if trial.cost <= self.max_usd else failure(f"cost ${trial.cost:.3g}")
