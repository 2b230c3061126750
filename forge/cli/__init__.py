"""The `forge` command. It imports nothing heavy until it knows that the verb is its own."""

import os
import sys

from forge.cli.verbs import CONTROLLER_VERBS, dispatch, split_verb
from forge.workspace.controller import controller_environment, find_controller


def main() -> None:
    verb, _ = split_verb(sys.argv[1:])
    if verb in CONTROLLER_VERBS and (controller := find_controller()):
        os.execve(controller, [controller, *sys.argv[1:]], controller_environment())
    sys.exit(dispatch(sys.argv[1:], "forge.cli"))
