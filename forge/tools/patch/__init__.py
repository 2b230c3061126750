"""The `apply_patch` format: its grammar, where its chunks belong, and its effect on files."""

from forge.tools.patch.applying import apply
from forge.tools.patch.grammar import is_patch
from forge.tools.patch.tool import ApplyPatch

__all__ = ["ApplyPatch", "apply", "is_patch"]
