"""Reads a suite's cases as people save them. Case data is never rendered or evaluated."""

from forge_evolution.cases.columns import aliases
from forge_evolution.cases.files import read_cases
from forge_evolution.cases.table import Case, CaseTable

__all__ = ["Case", "CaseTable", "aliases", "read_cases"]
