import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.errors import Code
from forge.protocol.files import File
from forge.workspace.sources import working_files
from forge_evolution import evaluation
from forge_evolution.candidates import freeze
from forge_evolution.context import Capability
from forge_evolution.evolving.allowance import require_attempt
from forge_evolution.judge import Judge
from forge_evolution.policy import Policy
from forge_evolution.running.engine import compare
from forge_evolution.statistics import Comparison, Trait
from forge_evolution.statistics.spending import MOST_ATTEMPTS, next_proof
from tests.evolving.simulation import rate, through_the_controller
from tests.evolving.world import AUTOMATIC, PROMPT, STRONG, WEAK, create, csv, jsonl, offer, rows
from tests.refusals import refused
from tests.statistics.simulation import PLAIN, drive, exact_chances, scored, shapes, table
from tests.team.conftest import Team

CASES, SUITE, POLICY = "suites/triage/cases.csv", "suites/triage/suite.toml", ".pulsing/policies/triage.toml"
FIRST = next_proof([], 0.05)


def judge_of(project, target="triage"):
    workspace = project.api().workspace
    return Judge(target, workspace.config(), working_files(workspace))


def due(project, target="triage"):
    return require_attempt(project.api().ledger(), judge_of(project, target))


def spend(project, attempts=1, proof=None):
    """Freezes Candidates as a search does, without the time that searching and proving take."""
    api, judge = project.api(), judge_of(project)
    for attempt in range(attempts):
        with api.transaction(api.command(Capability.CREATE, None)) as transaction:
            files = {PROMPT: File(f"{attempt} {WEAK}".encode())}
            freeze(
                transaction, judge, files, "a test", proposer="test", proof=proof or require_attempt(transaction, judge)
            )


def decide(pairs, proof, traits=None, **policy):
    traits = traits or [PLAIN] * len(pairs)
    comparison = Comparison(Policy(**policy), traits, {"accuracy": False}, seed=0, full=True, proof=proof)
    return drive(comparison, lambda trial: scored(*pairs[trial.case]))[0]


@given(st.lists(st.floats(1e-6, 0.25), min_size=50, max_size=50))
def test_no_series_of_policies_gets_more_than_the_first_budget(alphas):
    proofs = []
    for alpha in alphas:
        proofs += filter(None, [next_proof(proofs, alpha)])
    assert len(proofs) == MOST_ATTEMPTS
    assert 0 < sum(proof.alpha for proof in proofs) <= min(0.05, alphas[0])


def test_fifty_attempts_that_change_nothing_promote_in_under_five_percent_of_runs():
    assert rate(60, 100, [0.5], saved_baseline=True) <= 0.05
    assert rate(10, 100, [0.5], saved_baseline=False, accounted=False) > 0.5


def test_the_exact_chances_of_all_the_attempts_add_up_to_less_than_the_budget():
    proofs = []
    while proof := next_proof(proofs, 0.05):
        proofs.append(proof)
    shape = shapes(0)["pass/fail, every case flips"]
    assert 0.02 < sum(exact_chances(200, shape, 0, proof.alpha)[0] for proof in proofs) <= 0.05


def test_attempts_on_a_noisy_model_are_each_judged_and_counted(project, model):
    assert through_the_controller(project, model, seed=0, cases=40, attempts=2) == (2, 0)
    assert due(project).attempt == 3


@pytest.mark.parametrize("rule", ["non_inferior", "no_new_failures", "improve"])
def test_a_gain_must_be_shown_at_the_attempts_level_whatever_the_rule(rule):
    slight = table(wins=6, losses=0, cases=200)
    assert decide(slight, None, rule=rule).verdict == "qualified"
    assert decide(slight, FIRST, rule=rule).verdict == "inconclusive"
    assert "shows a gain" in decide(table(7, 0, 200), FIRST, rule=rule).reason


def test_the_policys_own_checks_stay_as_strict():
    assert decide(table(40, 1, 200), FIRST, rule="no_new_failures").verdict == "rejected"
    assert decide(table(40, 0, 200), FIRST, rule="improve", margin=0.2).verdict == "inconclusive"
    traits = [Trait("hurt" if 60 <= case < 66 else "other", False) for case in range(200)]
    assert decide(table(60, 6, 200), FIRST, traits, rule="improve").verdict == "rejected"


def test_a_tie_that_the_policy_would_pass_is_not_promoted_and_stays_failed(project):
    create(project, policy=f'rule = "no_new_failures"\n{AUTOMATIC}')
    result = offer(project, f"Please. {WEAK}")
    assert (result.verdict, result.attempts_left) == ("inconclusive", 19)
    assert "Attempt 1 of 20" in project.forge("candidate", "show").stdout
    with refused(Code.CONFLICT):
        project.api().promote(result.candidate_id, approve=True)

    again = offer(project, f"Please. {WEAK}")
    assert (again.candidate_id, again.attempts_left) == (None, 19)
    assert project.evaluate(f"Please. {WEAK}").verdict == "inconclusive"
    assert project.api().verify().ok


def test_a_pass_from_a_forge_that_ignored_the_demand_is_neither_promoted_nor_verified(project, monkeypatch):
    create(project, policy=f'rule = "no_new_failures"\n{AUTOMATIC}')
    spend(project)
    monkeypatch.setattr(evaluation, "compare", lambda job: compare(replace(job, proof=None)))
    report = project.api().evaluate()
    assert report.verdict == "qualified"
    with refused(Code.CONFLICT, "has to show a gain"):
        project.api().promote(report.candidate_id)
    assert "does not ask for the gain" in project.api().verify().problems[0]


def test_verify_finds_an_attempt_that_took_an_earlier_ones_share(project):
    spend(create(project), 2, proof=FIRST)
    assert "were not counted" in project.api().verify().problems[0]


def test_used_up_cases_are_refused_before_any_call_until_they_are_replaced(project, model):
    spend(create(project), MOST_ATTEMPTS)
    error = project.json("evolve", "triage", "--max-calls", 500, status=4)["error"]
    assert "used up" in error["message"]
    assert not model.requests

    old = rows("unseen", 40)
    project.write({CASES: csv(rows("fresh", 36) + old[:4]), "suites/triage/train.csv": csv(old[4:])})
    assert due(project) == FIRST
    assert project.api().verify().ok


def test_no_rearrangement_of_the_cases_or_the_policy_starts_the_count_again(project):
    spend(create(project, policy="alpha = 0.01\n"), 2)
    third, old = due(project), rows("unseen", 40)
    assert (third.attempt, third.budget) == (3, 0.01)
    retyped = [{"label": row["label"], "Message": f' "{row["text"].upper().replace(" ", "  ")}."'} for row in old]
    project.edit(SUITE, "cases.csv", "cases.jsonl")
    project.write({POLICY: 'rule = "improve"\nalpha = 0.25\n'})
    for cases in (
        random.Random(0).sample(old, 40),
        retyped,
        [{**row, "id": f"new{n}", "note": f"reviewed again on day {n}"} for n, row in enumerate(old)],
        [{**row, "label": "red"} for row in old],
        old[:15],
        old + rows("fresh", 200),
    ):
        project.write({"suites/triage/cases.jsonl": jsonl(cases)})
        assert due(project) == third

    project.edit(".pulsing/forge.toml", "targets.triage", "targets.renamed")
    assert due(project, "renamed") == third


def test_short_cases_are_told_apart_by_all_their_columns(project):
    def sums(numbers, kind):
        return [{"split": kind, "a": n % 7, "b": 10 + n // 7, "label": "red"} for n in numbers]

    create(
        project,
        prompt="{{ a }} + {{ b }}",
        files={CASES: csv([{k: str(v) for k, v in r.items()} for r in sums(range(28), "x")])},
    )
    spend(project)
    project.edit(SUITE, "cases.csv", "cases.jsonl")
    for numbers, attempt in ((range(28), 2), (range(28, 56), 1)):
        project.write({"suites/triage/cases.jsonl": jsonl(sums(numbers, "y"))})
        assert due(project).attempt == attempt


def test_a_team_shares_one_count(project):
    team = Team(project)
    create(project)
    project.create = lambda: project
    team.start()
    colleague = team.clone("colleague")
    assert offer(project, f"One. {WEAK}").report.proof.attempt == 1
    assert offer(colleague, STRONG).report.proof.attempt == 2
    assert project.api().pull().conflicts == []
    assert project.api().verify().ok


def test_a_ledger_from_before_attempts_were_counted_is_verified_and_evolved(project, monkeypatch):
    def earlier(record):
        return json.loads(
            record.model_dump_json(exclude={"proof": True, "proposer": True, "candidate": {"proof", "proposer"}})
        )

    with monkeypatch.context() as patch:
        patch.setattr("forge.protocol.records.Record.to_json", earlier)
        create(project).release(STRONG)
    assert "proof" not in json.dumps(list(project.api().log()))
    project.api().rollback("triage", "a test")
    assert offer(project, f"Please. {STRONG}").promotion
    assert project.api().verify().ok
