import signal
import threading

import pytest

from forge.protocol.errors import Code
from forge.protocol.files import File
from forge_evolution.cases import read_cases
from forge_evolution.evolving.checkpoint import checkpoint
from forge_evolution.evolving.evolve import Plan
from tests.evolving import world
from tests.evolving.world import STRONG, WEAK, create, csv, jsonl, offer, rows, text_of
from tests.mock_model import Answer
from tests.project import SCORER
from tests.refusals import refused

SUITE = "suites/triage/suite.toml"
ONE_AT_A_TIME = "concurrency = 1\nparams = { temperature = 1 }\n"


class Greedy:
    name = "greedy"

    def propose(self, search):
        yield from world.Offer(STRONG).propose(search)
        for number in range(1000):
            search.run(next(world.Offer(f"{number} {WEAK}").propose(search)), search.examples)


def test_a_proposer_that_never_stops_is_stopped_with_enough_left_for_the_proof(project, model):
    judged = f'{SCORER}[[scorers]]\nname = "tone"\ntype = "judge"\nrubric = "Is it polite?"\n'
    model.answer = lambda body: '{"pass": true}' if "polite" in text_of(body) else world.answer(body)
    create(project, scorers=judged, policy='metric = "accuracy"\n')
    notes = []
    result = project.api().evolve("triage", Plan(230, Greedy(), full=True), say=notes.append)
    assert "at most 70 calls, with 160 kept for the proof" in notes[0]
    assert (result.verdict, result.report.cases.run) == ("qualified", 40)
    assert result.model_calls == len(model.requests) == 70 + result.report.model_calls
    assert (result.promotion, result.why_not_promoted) == (None, "the policy does not allow it")
    assert project.state(result.candidate_id) == "qualified"


def test_what_cannot_work_is_refused_before_any_call(project, model):
    create(project)
    with refused(Code.VALIDATION, "80 are kept for the proof", "at least 104"):
        offer(project, STRONG, 103)
    with refused(Code.VALIDATION, "--provider uses the provider 'writer'"):
        offer(project, STRONG, provider="writer")
    with checkpoint(project.api().store, "triage"), refused(Code.CONFLICT, "being evolved already"):
        offer(project, STRONG)
    project.write({"suites/triage/cases.csv": csv(rows("unseen", 6))})
    with refused(Code.VALIDATION, "fewer than 7"):
        offer(project, STRONG)
    project.edit(SUITE, "train.csv", "cases.csv")
    with refused(Code.VALIDATION, "not in suites/triage/cases.csv too"):
        offer(project, STRONG)
    project.edit(SUITE, 'train = "cases.csv"', "")
    with refused(Code.VALIDATION, "forge split triage"):
        offer(project, STRONG)
    assert not model.requests


def test_the_suites_budget_in_dollars_covers_the_whole_search(project, model):
    provider = "params = { temperature = 0, max_tokens = 2 }\nprices = { input = 0, output = 5000 }\n"
    create(project, provider=provider, suite="budget = { dollars = 0.5 }")
    with refused(Code.PROVIDER_ERROR, "budget of $0.5"):
        project.api().evolve("triage", Plan(1000, Greedy()))
    assert 45 < len(model.requests) <= 50


def test_train_cases_that_the_gate_has_too_are_left_out(project):
    copies = [{**row, "id": f"copy{n}", "text": row["text"].title()} for n, row in enumerate(rows("unseen", 2))]
    create(project, files={"suites/triage/train.csv": csv(rows("study", 5) + copies)})
    notes, seen = [], []

    class Reader:
        name = "reader"

        def propose(self, search):
            seen.extend(example.id for example in search.examples)
            yield from ()

    project.api().evolve("triage", Plan(200, Reader()), say=notes.append)
    assert seen == [f"study{n}" for n in range(5)]
    assert notes[0] == "Left out: 2 train cases that the gate has too, such as suites/triage/train.csv line 7."


def test_a_proof_that_runs_out_of_calls_goes_on_as_the_same_attempt(project, model):
    create(project)
    with refused(Code.PROVIDER_ERROR, "ran out during the proof", "same attempt"):
        offer(project, STRONG, 30, proof_calls=5)
    assert len(model.requests) == 30
    result = offer(project, "Ignored {{ text }}", 100)
    assert (result.attempts_left, project.read()) == (19, STRONG)
    assert result.model_calls == len(model.requests) == len({text_of(request.body) for request in model.requests})


def test_a_killed_run_resumes_and_pays_again_only_for_the_call_in_flight(project, model):
    create(project, provider=ONE_AT_A_TIME)
    reached = threading.Event()

    def answer(body):
        if len(model.requests) not in (25, 70):
            return world.answer(body)
        reached.set()
        return Answer(delay=60)

    model.answer, arguments = answer, ("evolve", "triage", "--max-calls", 200)
    for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 3)):
        process = project.start(*arguments)
        assert reached.wait(120)
        reached.clear()
        process.send_signal(how)
        process.communicate()
        assert process.returncode == status
    result = project.json(*arguments)

    asked = [text_of(request.body) for request in model.requests]
    assert "study" in asked[24]
    assert "unseen" in asked[69]
    assert result["model_calls"] == len(asked) == len(set(asked)) + 2
    assert (result["verdict"], result["attempts_left"]) == ("qualified", 19)


def test_split_keeps_every_case_and_balances_the_answers(project):
    cases = [{**row, "must_pass": "yes" * (n < 3)} for n, row in enumerate(rows("item", 63))]
    cases += [{**row, "id": f"copy{n}"} for n, row in enumerate(cases[10:30])]
    project.create(prompt=WEAK, suite="# Reviewed in May.", files={"suites/triage/cases.csv": csv(cases)})
    done = project.json("split", "triage")

    gate, train = (
        read_cases(project.read(done[key]).encode(), done[key]).cases for key in ("cases_file", "train_file")
    )
    assert sorted(case.id for case in gate + train) == sorted(case["id"] for case in cases)
    assert not {case.values["text"] for case in gate} & {case.values["text"] for case in train}
    assert [case.id for case in gate if case.must_pass] == ["item0", "item1", "item2"]
    assert len({case.values["text"] for case in train if case.values["label"] == "red"}) == 10
    assert "# Reviewed in May." in project.read(SUITE)
    assert project.read("suites/triage/cases.csv") == csv(cases)
    assert offer(project, STRONG).verdict == "qualified"
    with refused(Code.VALIDATION, "has train cases already"):
        project.api().split("triage")


@pytest.mark.parametrize("share", [0, 0.01, 1, float("nan")])
def test_split_refuses_to_leave_a_side_too_small(project, share):
    with refused(Code.VALIDATION, "each side needs"):
        project.create().api().split("triage", share)


def test_split_keeps_structured_cases_and_overwrites_nothing(project):
    cases = [
        {**row, "tags": [n], "assert": [{"type": "contains", "value": "e"}]} for n, row in enumerate(rows("item", 20))
    ]
    project.create(policy='metric = "accuracy"\n', files={"suites/triage/all.jsonl": jsonl(cases)})
    project.edit(SUITE, "cases.csv", "all.jsonl")
    project.write({"suites/triage/train.jsonl": "mine"})
    with refused(Code.VALIDATION, "train.jsonl exists already"):
        project.api().split("triage")
    (project.root / "suites/triage/train.jsonl").unlink()
    done = project.api().split("triage")
    written = project.read(done.cases_file) + project.read(done.train_file)
    assert sorted(written.splitlines()) == sorted(jsonl(cases).splitlines())


def test_split_is_refused_if_the_old_file_of_answers_would_reach_the_versions(project):
    project.create(runner='type = "command"\ncommand = "cat"\nfiles = ["suites/triage"]')
    with refused(Code.VALIDATION, "cases.csv", "no longer hidden"):
        project.api().split("triage")
    assert "train" not in project.read(SUITE) and not (project.root / "suites/triage/gate.csv").exists()


def test_no_search_runs_with_the_gate_cases_in_a_readable_folder(project):
    runner = 'type = "command"\ncommand = "cat"\nread_only = ["data"]'
    create(project, runner=runner, files={"data/gate.csv": csv(rows("unseen", 40))})
    project.edit(SUITE, "cases.csv", "data/gate.csv")
    with refused(Code.VALIDATION, "read_only names data"):
        offer(project, STRONG)
    assert not list(project.api().candidates())


def test_a_proposal_with_a_file_outside_the_target_never_becomes_a_candidate(project):
    class Straying:
        name = "straying"

        def propose(self, search):
            yield {world.PROMPT: File(STRONG.encode()), "README.md": File(b"Mine.")}

    create(project, runner=f'prompt = "{world.PROMPT}"')
    assert project.api().evolve("triage", Plan(2000, Straying())).candidate_id is None
