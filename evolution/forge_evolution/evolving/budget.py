"""How `--max-calls` is shared between the search and the proof."""

import math

from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import counted
from forge_evolution.judge import Judge
from forge_evolution.statistics.gates import RERUNS

LEAST_RUNS = 24
"""Of a version on a train case. With fewer, no proposer can tell two versions apart."""


def search_calls(gate: Judge, max_calls: int, proof_calls: int | None, per_case: int) -> int:
    """What is left once both versions can run on every gate case, at `per_case` calls each."""
    policy, cases = gate.policy, len(gate.table.cases)
    # How many cases will be rerun for looking broken cannot be known. A tenth of them is allowed for.
    reruns = math.ceil(cases / 10) * RERUNS if policy.rule == "no_new_failures" else 0
    kept = 2 * (cases * policy.repeats + reruns) * per_case if proof_calls is None else proof_calls
    if max_calls < (least := kept + LEAST_RUNS * max(1, per_case)):
        raise ForgeError(
            Code.VALIDATION,
            f"--max-calls {max_calls} leaves too little to search with: "
            f"{kept:,} are kept for the proof on {counted(cases, 'case')}.",
            hint=f"Give at least {least}. Or keep fewer with --proof-calls, since a clear gain shows on fewer cases.",
            details={"least_calls": least},
        )
    return max_calls - kept


def least_calls_per_case(judge: Judge) -> int:
    """Known before anything is paid for."""
    providers = [judge.providers[name] for name in judge.runner_providers]
    return int(judge.suite.runner.type == "prompt" and all(p.api != "replay" or p.record for p in providers))
