import json

from forge.protocol.errors import Code
from tests.mock_model import Answer, last_word
from tests.refusals import refused


def test_each_step_of_a_candidates_life_is_an_event_of_its_own_kind(project, model):
    project.create(policy='rule = "improve"\n[observation]\nresults = 20\nhours = 0\n')
    api = project.api()
    api.archive(project.evaluate("{{ text }} wrong").candidate_id)
    candidate, model.answer = project.candidate(), lambda _: Answer(status=401)
    with refused(Code.PROVIDER_ERROR):
        api.evaluate(candidate)
    model.answer = last_word
    api.evaluate(candidate)
    version = api.promote(candidate, approve=True).content_hash
    project.write({"results.jsonl": f"{json.dumps({'version': version, 'accuracy': 1})}\n" * 60})
    api.observe("triage", file="results.jsonl")
    (project.root / "prompts/.forge-partial").mkdir()
    with refused(Code.STORAGE_ERROR, "degraded"):
        api.rollback("triage", "why")
    made = ["candidate.created", "candidate.prepared", "evaluation.started"]
    assert project.kinds() == [
        "target.registered",
        *(*made, "evaluation.completed", "candidate.rejected", "candidate.archived"),
        *(*made, "evaluation.failed", "evaluation.started", "evaluation.completed", "candidate.qualified"),
        *("promotion.requested", "promotion.approved", "candidate.promoted"),
        *("observation.started", "observation.recorded", "candidate.accepted"),
        *("candidate.rolled_back", "rollback.failed"),
    ]
