from datetime import UTC, datetime, timedelta

import pytest

from tests.project import GOOD, POOR, cases
from tests.refusals import refused

POLICY = ".pulsing/policies/triage.toml"
AUTOMATIC = 'rule = "improve"\nauto_promote = true\n'


def later(hours):
    return lambda: datetime.now(UTC) + timedelta(hours=hours)


def test_a_promotion_needs_an_approval_and_switches_the_active_version(project):
    candidate = project.create().qualified()
    before = project.active()
    with refused("permission_denied", "--approve"):
        project.api().promote(candidate)
    assert (project.active(), project.state(candidate)) == (before, "awaiting_approval")
    project.api(actor="grace").approve(candidate)
    switch = project.api().promote(candidate)
    assert (switch.previous, switch.content_hash) == (before, project.active())
    assert project.state(candidate) == "observing"
    assert project.kinds()[-2:] == ["candidate.promoted", "observation.started"]


def test_only_a_qualified_candidate_is_promoted(project):
    project.create(prompt=GOOD)
    candidate = project.candidate(POOR)
    with refused("conflict", "forge eval run"):
        project.api().promote(candidate, approve=True)
    assert project.api().evaluate(candidate).verdict == "rejected"
    with refused("conflict", "rejected"):
        project.api().promote(candidate, approve=True)


def test_a_denial_is_final(project):
    candidate = project.create().qualified()
    project.api().deny(candidate, reason="too terse")
    with refused("conflict", "too terse"):
        project.api().promote(candidate, approve=True)
    with refused("conflict"):
        project.api().evaluate(candidate)


def test_an_approval_expires(project):
    candidate = project.create(policy='rule = "improve"\napproval_hours = 2\n').qualified()
    project.api().approve(candidate)
    with refused("conflict", "expired"):
        project.api(clock=later(3)).promote(candidate)
    assert project.state(candidate) == "rejected"


def test_an_approval_names_what_was_approved(project):
    state = project.create().api().approve(project.qualified())
    frozen = state.candidate
    assert state.approvals[0].binding == {
        "candidate_id": state.id,
        "content_hash": frozen.content_hash,
        "report": state.report,
        "judge": frozen.judge_ref,
        "policy": frozen.promotion_policy_ref.hash,
        "baseline": frozen.baseline_ref,
    }


def test_one_person_cannot_give_two_approvals(project):
    candidate = project.create(policy='rule = "improve"\napprovals = 2\n').qualified()
    project.api().approve(candidate)
    with refused("permission_denied", "1 of the 2"):
        project.api().promote(candidate, approve=True)
    project.api(actor="grace").promote(candidate, approve=True)


def test_a_stale_baseline_is_a_conflict(project):
    project.create()
    rival = project.qualified("Hue: {{ text }}")
    project.release()
    with refused("conflict", "active version is now"):
        project.api().promote(rival, approve=True)
    with refused("conflict", "active version is now"):
        project.api().evaluate(rival)


def test_a_policy_loosened_after_the_run_turns_no_report_into_a_pass(project):
    project.create(policy='rule = "improve"\nmargin = 0.9\n')
    report = project.evaluate(full=True)
    assert report.verdict == "rejected"
    project.write({POLICY: 'rule = "improve"\nauto_promote = true\n'})
    api = project.api()
    with refused("conflict"):
        api.promote(report.candidate_id, approve=True)
    assert api.evaluate(report.candidate_id).verdict != "qualified"
    assert api.report(report.candidate_id).thresholds["margin"] == 0.9


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (POLICY, "improve", "non_inferior"),
        ("suites/triage/cases.csv", "c1,", "x1,"),
        (".pulsing/forge.toml", "mock", "m"),
    ],
)
def test_a_judge_edited_since_the_candidate_was_made_blocks_it(project, path, old, new):
    candidate = project.create().qualified()
    project.edit(path, old, new)
    with refused("conflict", "judge of 'triage' has changed"):
        project.api().promote(candidate, approve=True)


def test_editing_the_policy_grants_nothing(project):
    project.create(policy='rule = "improve"\napprovals = 2\n').write({POLICY: AUTOMATIC})
    candidate = project.qualified()
    assert "+auto_promote = true" in project.api().review(candidate).judge_diff
    with refused("permission_denied", "1 of the 2"):
        project.api().promote(candidate, approve=True)


def test_a_policy_can_allow_promotion_without_a_person(project):
    project.create(policy=AUTOMATIC).write({"suites/triage/cases.csv": cases(70)})
    assert project.api().promote(project.qualified()).automatic


@pytest.mark.parametrize(
    ("setup", "files", "why"),
    [
        ({}, {"suites/triage/cases.csv": cases(50)}, "judge has changed"),
        ({"runner": 'prompt = "prompts/triage.md"'}, {"prompts/run.sh": "true"}, "risk level L2"),
        ({"provider": ""}, {}, "cannot be reproduced"),
    ],
)
def test_what_stops_an_automatic_promotion(project, setup, files, why):
    candidate = project.create(policy=AUTOMATIC, **setup).qualified(files=files)
    with refused("permission_denied", why):
        project.api().promote(candidate)


def test_content_that_was_rolled_back_is_never_promoted_automatically_again(project):
    project.create(policy=AUTOMATIC).api().promote(project.qualified())
    project.api().rollback("triage", "bad")
    with refused("permission_denied", "rolled back before"):
        project.api().promote(project.qualified())


def test_working_files_follow_unless_they_have_edits_of_their_own(project):
    candidate = project.create().qualified()
    project.write({"prompts/triage.md": POOR})
    assert project.api().promote(candidate, approve=True).files.written == ["prompts/triage.md"]
    assert project.read() == GOOD
    project.write({"prompts/triage.md": "my draft"})
    assert project.api().rollback("triage", "why").files.kept == ["prompts/triage.md"]
    assert project.read() == "my draft"
