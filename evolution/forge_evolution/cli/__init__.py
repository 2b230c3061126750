"""The `forge-evolution` command, to which `forge` hands the controller's verbs."""

import gc
import sys

from forge.cli.verbs import dispatch
lazy from forge_evolution.cluster.evaluator import serve_evaluator
lazy from forge_evolution.page.link import serve_page


def main() -> None:
    # Imports and a suite's cases make many objects and no garbage, which the default setting would keep looking for.
    gc.set_threshold(50_000, 20, 100)
    if sys.argv[1:2] == ["--evaluator"]:
        sys.exit(serve_evaluator(sys.argv[2]))
    status = serve_page() if sys.argv[1:] == ["--page"] else dispatch(sys.argv[1:], __name__)
    gc.freeze()
    sys.exit(status)
