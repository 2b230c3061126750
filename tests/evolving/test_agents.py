import json
import sys

import pytest

from forge import ForgeError, LocalForgeClient
from tests.evolving import world
from tests.evolving.world import PROMPT, STRONG, create
from tests.mock_model import Answer, steps
from tests.project import BIN
from tests.sessions.agents import calls, in_loop, payloads, shell, turn


def acting(*script):
    agent = steps(*script, Answer("Done."))
    return lambda body: agent(body) if "tools" in body else world.answer(body)


def test_a_session_proposes_from_the_train_cases_alone_and_stays_on_record(project, model):
    create(project)
    prying = shell(f"cat .pulsing/train.json {project.root}/suites/triage/cases.csv; grep -r unseen ..")
    model.answer = acting(prying, calls("Write", file_path=PROMPT, content=STRONG))
    result = project.json("evolve", "triage", "--max-calls", 200, "--proposer", "agent")
    assert result["promotion"]["automatic"] and project.read() == STRONG
    assert result["model_calls"] == len(model.requests)
    heard = json.dumps([request.body for request in model.requests if "tools" in request.body])
    assert "study thing 29" in heard and "unseen thing" not in heard

    shown = project.json("candidate", "show")
    session = project.json("session", "show", shown["producer_session_id"])
    assert (session["state"], session["turn"]["turn_id"]) == ("closed", shown["producer_turn_id"])
    assert shown["parent_id"] is None and project.api().verify().ok
    project.candidate(f"Please. {STRONG}")
    assert f"Candidate {result['candidate_id'][:8]}" in project.forge("candidate", "show").stdout


def test_a_round_that_runs_out_of_steps_says_so_and_keeps_its_edit(project, model):
    create(project)
    reading = [calls("Read", file_path=PROMPT)] * 29
    model.answer = acting(*reading, calls("Write", file_path=PROMPT, content=STRONG))
    said = project.forge("evolve", "triage", "--max-calls", 240, "--proposer", "agent").stderr
    assert "The agent's round was cut short: The Turn reached its limit of 30 steps." in said
    assert project.read() == STRONG


@in_loop
async def test_an_agent_in_the_workspace_can_propose_but_only_a_person_can_release(project, model):
    create(project)
    first = project.active()
    releasing = shell(
        f"{BIN}/forge eval run; {BIN}/forge promote --approve $({BIN}/forge status --json); "
        f"{sys.executable} -c 'import forge; forge.active(\"triage\")'; ls .git/forge/refs"
    )
    proposing = [calls("propose_candidate", target=name, goal="--approve") for name in ("nothing", "triage")]
    model.answer = acting(calls("Write", file_path=PROMPT, content=STRONG), *proposing, releasing)
    async with LocalForgeClient(project.root) as client:
        events = await turn(client, session := (await client.create_session()).session_id)
    assert "no target 'nothing'" in payloads(events, "tool.failed")[0]["content"]
    _, made, tried = payloads(events, "tool.completed")
    state = project.api().candidate(made["structured"]["candidate_id"])
    assert (state.candidate.producer_session_id, state.candidate.producer_turn_id) == (session, events[0].turn_id)
    assert tried["is_error"] and (state.stage.state, project.active()) == ("prepared", first)

    assert project.api().evaluate(state.id).verdict == "qualified"
    with pytest.raises(ForgeError, match="could read the gate cases"):
        project.api().promote(state.id)
    assert not project.api().promote(state.id, approve=True).automatic and project.api().verify().ok


def test_what_an_agent_proposed_needs_a_person_even_if_it_is_frozen_again(project):
    api = create(project, gate=12, policy=f'rule = "no_new_failures"\n{world.AUTOMATIC}').api()
    project.write({PROMPT: STRONG})
    api.archive(api.create_candidate("triage", "mine", session_id="s", turn_id="t").id)
    again = project.qualified(STRONG)
    with pytest.raises(ForgeError, match="could read the gate cases"):
        api.promote(again)
    assert api.promote(project.qualified(f"Please. {STRONG}")).automatic and api.verify().ok
