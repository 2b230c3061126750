"""Turns a promptfoo project into a target and a suite. The behaviour that it follows is that of promptfoo 0.126."""

from forge_evolution.promptfoo.importer import import_promptfoo

__all__ = ["import_promptfoo"]
