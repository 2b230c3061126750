"""Turns a case's output into scores between 0 and 1."""

from forge_evolution.scorers.scorer import Attempt, Services
from forge_evolution.scorers.scoring import ASSERTIONS, Scores, Scoring
from forge_evolution.scorers.spec import ScorerSpec

__all__ = ["ASSERTIONS", "Attempt", "ScorerSpec", "Scores", "Scoring", "Services"]
