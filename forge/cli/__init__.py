"""The `forge` command. It imports nothing heavy until it knows that the verb is its own."""

import os
import sys
lazy from shutil import which

from forge.cli.verbs import CONTROLLER_VERBS, dispatch, split_verb


def main() -> None:
    verb, _ = split_verb(sys.argv[1:])
    if verb in CONTROLLER_VERBS and (controller := find_controller()):
        os.execve(controller, [controller, *sys.argv[1:]], controller_environment())
    sys.exit(dispatch(sys.argv[1:], "forge.cli"))


def controller_environment() -> dict[str, str]:
    """The controller must never import from the workspace."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}


def find_controller() -> str | None:
    beside = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), "forge-evolution")
    named = os.environ.get("FORGE_CONTROLLER")
    if not named and os.access(beside, os.X_OK):
        return beside

    return which(named or "forge-evolution")
