"""Finds the controller, which is installed and run as a program of its own."""

import os
import sys
lazy from shutil import which

lazy from forge.workspace.programs import trusted_path


def find_controller() -> str | None:
    if not (named := os.environ.get("FORGE_CONTROLLER")):
        for program in (os.path.realpath(sys.argv[0]), sys.executable):
            if os.access(beside := os.path.join(os.path.dirname(program), "forge-evolution"), os.X_OK):
                return beside
    return which(named or "forge-evolution", path=trusted_path())


def controller_environment() -> dict[str, str]:
    """The controller must never import from the workspace."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
