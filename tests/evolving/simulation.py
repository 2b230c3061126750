"""Runs of attempts in which nothing of substance changes, on a model whose replies are noisy."""

import random

from forge.protocol.errors import ForgeError
from forge_evolution.policy import Policy
from forge_evolution.statistics import Comparison, Verdict
from forge_evolution.statistics.spending import next_proof
from tests.evolving import world
from tests.statistics.simulation import PLAIN, drive, scored

ATTEMPTS = 50


def promotes(rng, cases, chances, *, saved_baseline, accounted=True):
    """Whether any attempt qualifies. Each case is right with one of `chances`."""
    policy, proofs = Policy(rule="improve"), []
    usual = rng.choices(chances, k=cases)
    baseline = [rng.random() < chance for chance in usual]

    def observe(trial):
        old = baseline[trial.case] if saved_baseline else rng.random() < usual[trial.case]
        return scored(old, rng.random() < usual[trial.case])

    for _ in range(ATTEMPTS):
        proof = next_proof(proofs, policy.alpha) if accounted else None
        if accounted and proof is None:
            break
        proofs.append(proof)
        settings = {"seed": rng.getrandbits(32), "full": False, "proof": proof}
        decision, _ = drive(Comparison(policy, [PLAIN] * cases, {"accuracy": False}, **settings), observe)
        if decision.verdict is Verdict.QUALIFIED:
            return True
    return False


def rate(runs, *arguments, **settings):
    return sum(promotes(random.Random(run), *arguments, **settings) for run in range(runs)) / runs


def through_the_controller(project, model, seed, cases, attempts=ATTEMPTS):
    """The same with the whole product: (attempts that were judged, promotions)."""
    rng = random.Random(seed)
    model.answer = lambda body: world.text_of(body).split()[-1] if rng.random() < 0.5 else "grey"
    policy = "auto_promote = true\nauto_promote_non_reproducible = true\n"
    world.create(project, gate=cases, train=4, policy=policy, provider="params = { temperature = 1 }\n")
    for attempt in range(attempts):
        try:
            world.offer(project, f"Version {attempt}. {world.WEAK}")
        except ForgeError as error:
            assert error.details == {"attempts_left": 0}
    kinds = project.kinds()
    return kinds.count("evaluation.completed"), kinds.count("candidate.promoted")
