"""Run a command with only the files, variables, memory and ports that a `Profile` lists."""

from forge.sandbox.backend import Sandbox
from forge.sandbox.interpreter import python_paths
from forge.sandbox.process import Completed, Process
from forge.sandbox.profile import Profile
from forge.sandbox.selection import select, survey

__all__ = ["Completed", "Process", "Profile", "Sandbox", "python_paths", "select", "survey"]
