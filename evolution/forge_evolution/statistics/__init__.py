"""From paired results to a verdict. Pure: docs/decisions/statistics.md gives the method."""

from forge_evolution.statistics.comparison import Comparison
from forge_evolution.statistics.decision import Check, Decision, MetricResult, SliceResult, Verdict
from forge_evolution.statistics.results import Observation, Trait, Trial

__all__ = ["Check", "Comparison", "Decision", "MetricResult", "Observation", "SliceResult", "Trait", "Trial", "Verdict"]
