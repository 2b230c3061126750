"""How often a run of 50 attempts that change nothing promotes anything, and what the accounting costs in power.

python -m tests.benchmarks.attempts [--runs 2000] [--whole-product 0]
"""

import argparse
import random
import tempfile
from pathlib import Path

from forge_evolution.statistics.spending import next_proof
from tests.evolving.simulation import rate, through_the_controller
from tests.mock_model import MockModel
from tests.project import Project
from tests.statistics.simulation import compare, exact_chances, flips, shapes

MODELS = {"a coin on every case": [0.5], "a fifth of the cases unsteady": [0, 0.5, 1, 1, 1]}


def proofs():
    made = []
    while proof := next_proof(made, 0.05):
        made.append(proof)
    return made


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--whole-product", type=int, default=0, help="Runs with a workspace, sandboxes and a server.")
    options = parser.parse_args()
    for name, chances in MODELS.items() if options.runs else ():
        for saved in (True, False):
            with_it = rate(options.runs, 200, chances, saved_baseline=saved)
            without = rate(options.runs // 10, 200, chances, saved_baseline=saved, accounted=False)
            print(
                f"{name}, baseline {'saved' if saved else 'fresh'}: {with_it:.2%}, unaccounted {without:.1%}",
                flush=True,
            )
    for cases in (40, 200, 1000) if options.runs else ():
        few = [shape for shape in shapes(0).values() if len(shape[0]) <= 3]
        worst = max(sum(exact_chances(cases, shape, 0, proof.alpha)[0] for proof in proofs()) for shape in few)
        print(f"{cases} cases, exact chances summed over the attempts: {worst:.2%}", flush=True)
    for win in (0.15, 0.2) if options.runs else ():
        rng, runs = random.Random(0), options.runs // 2
        for proof in (None, *(proofs()[number - 1] for number in (1, 5, 20))):
            alpha = proof.alpha if proof else 0.05
            suites = (flips(rng, 200, win, 0.05) for _ in range(runs))
            passed = sum(compare(pairs, rule="improve", alpha=alpha).verdict == "qualified" for pairs in suites)
            print(f"{win:.0%} fixed and 5% broken of 200, alpha {alpha}: {passed / runs:.0%} qualify", flush=True)
    for seed in range(options.whole_product):
        with tempfile.TemporaryDirectory() as folder, MockModel(keep_requests=False) as model:
            judged, promoted = through_the_controller(Project(Path(folder), model.url), model, seed, 100)
            print(f"whole product, run {seed}: {judged} attempts judged, {promoted} promoted", flush=True)


if __name__ == "__main__":
    main()
