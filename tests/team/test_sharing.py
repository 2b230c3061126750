import pytest

from forge.protocol.errors import ForgeError
from tests.project import GOOD, POOR, git
from tests.refusals import refused

OTHER = "Shade: {{ text }}\n"


def test_two_clones_promote_at_once_and_one_wins(team):
    clones = team.start(), team.clone("second")
    ids = [clone.qualified(prompt) for clone, prompt in zip(clones, (GOOD, OTHER), strict=True)]
    racing = [clone.start("promote", one, "--approve") for clone, one in zip(clones, ids, strict=True)]
    said = [process.communicate() for process in racing]
    assert sorted(process.returncode for process in racing) == [0, 4], said
    for clone in clones:
        clone.forge("pull")
        assert clone.json("verify")["ok"]
        assert sorted(map(clone.state, ids)) == ["observing", "qualified"]
    assert clones[0].active() == clones[1].active()


def test_a_new_clone_adopts_the_ledger_and_moves_none_of_its_own_refs(team):
    first = team.start()
    first.release()
    second = team.clone("second", "--depth=1", init=False)
    refs = git(second.root, "for-each-ref")
    result = second.json("init")
    assert (result["registered"], result["adopted"]) == ({}, len(first.kinds()))
    assert second.active() == first.active()
    assert git(second.root, "for-each-ref") == refs


def test_unpushed_work_is_replayed_on_the_teams_history(team):
    first, second = team.start(), team.clone("second")
    mine, theirs = first.qualified(), second.qualified(OTHER)
    second.api().push()
    assert first.api().push().replayed == 5
    second.api().pull()
    assert [second.state(mine), first.state(theirs)] == ["qualified", "qualified"]
    assert second.api().promote(mine, approve=True).candidate_id == mine
    assert second.api().verify().ok


def test_a_clone_from_before_sharing_cannot_promote_behind_the_teams_back(team):
    first, second = team.start(shared=False), team.clone("second")
    candidate = first.qualified()
    second.release(OTHER)
    second.api().push()
    first.forge("promote", candidate, "--approve", status=4)
    assert first.active() == second.active()
    assert first.api().rollback("triage", "bad").previous == second.active()


def test_a_promotion_from_before_sharing_that_lost_is_a_conflict_and_is_kept(team, tmp_path):
    first = team.start(shared=False, target=f'publish = "{tmp_path}/out"')
    second = team.clone("second")
    first.release()
    lost = second.release(OTHER).candidate_id
    first.api().push()
    pulled = second.json("pull", status=4)
    assert first.active() in (tmp_path / "out/triage/active.json").read_text()
    assert "candidate.promoted" in pulled["conflicts"][0]
    assert git(second.api().store.path, "rev-parse", pulled["kept_at"])
    assert (second.active(), second.state(lost), second.read()) == (first.active(), "qualified", OTHER)
    assert second.api().verify().ok


def test_a_switch_counts_only_once_its_push_has_landed(team):
    first = team.start()
    before, candidate = first.active(), first.qualified()
    hook = team.refuse_pushes()
    assert "Could not push" in first.forge("promote", candidate, "--approve", status=3).stderr
    assert first.active() == before
    hook.unlink()
    promoted = first.api().promote(candidate, approve=True).content_hash
    team.refuse_pushes()
    first.forge("rollback", "triage", "--reason", "bad", status=3)
    assert (first.active(), first.read()) == (promoted, GOOD)


def test_two_people_who_answer_one_incident_go_back_one_version(team):
    first = team.start(policy='rule = "no_new_failures"\n')
    wanted = first.release().content_hash
    first.release(OTHER)
    second = team.clone("second")
    first.api().rollback("triage", "bad")
    with pytest.raises(ForgeError, match="Someone else has switched"):
        second.api().rollback("triage", "bad")
    assert second.active() == wanted


@pytest.mark.parametrize("damage", ["cut", "deleted", "rewritten"])
def test_a_remote_that_lost_history_is_refused(team, damage):
    first = team.start()
    first.release()
    before = first.kinds()
    if damage == "cut":
        git(team.remote, "update-ref", "refs/heads/forge/ledger", "forge/ledger~1")
    else:
        git(team.remote, "update-ref", "-d", "refs/heads/forge/ledger")
    if damage == "rewritten":
        other = team.clone("second")
        other.release(OTHER)
        other.api().push()
    for verb in ("pull", "push"):
        assert "rewritten, cut short or damaged" in first.forge(verb, status=4).stderr
    assert first.kinds() == before


def test_an_anchor_shows_a_new_clone_that_history_was_cut(team):
    first = team.start()
    early = first.api().verify().head
    first.release()
    late = first.api().verify().head
    git(team.remote, "update-ref", "refs/heads/forge/ledger", "forge/ledger~1")
    second = team.clone("second")
    second.forge("verify", "--anchor", early)
    assert "anchor" in second.forge("verify", "--anchor", late, status=1).stdout
    second.forge("verify", "--anchor", "", status=2)


def test_large_results_go_to_the_artifacts_url_and_are_checked_on_reading(team, tmp_path):
    first = team.start(count=600, shared=False)
    first.write({".pulsing/forge.toml": f'artifacts = "{tmp_path}/shelf"\n' + first.read(".pulsing/forge.toml")})
    report = first.evaluate(full=True)
    (shelved,) = (path for path in (tmp_path / "shelf").rglob("*") if path.is_file())
    assert not first.api().store.holds(shelved.read_bytes())
    assert (len(first.rows(report)), first.api().verify().ok) == (600, True)
    shelved.write_bytes(shelved.read_bytes().replace(b"red", b"rod", 1))
    assert "does not match its hash" in first.forge("verify", status=1).stdout
    first.forge("promote", report.candidate_id, "--approve", status=4)


def test_a_release_promotes_what_the_policy_allows_and_never_what_was_rolled_back(team):
    first = team.start(policy='rule = "improve"\nauto_promote = true\n')
    first.write({"prompts/triage.md": GOOD})
    first.commit("Drop the hint")
    git(first.root, "push", "-q")
    assert team.clone("ci", init=False).json("release")["targets"]["triage"]["outcome"] == "promoted"
    first.api().rollback("triage", "bad")
    assert first.read() == POOR
    assert team.clone("ci-again", init=False).json("release")["targets"]["triage"]["outcome"] == "held"
    with pytest.raises(ForgeError, match="rolled back before"):
        first.api().promote(first.qualified())


def test_content_that_was_denied_is_never_promoted_automatically(project):
    project.create(policy='rule = "improve"\nauto_promote = true\n').api().deny(project.qualified())
    with pytest.raises(ForgeError, match="denied before"):
        project.api().promote(project.qualified())


def test_a_release_never_approves_and_repeats_nothing(team):
    first = team.start()
    before = first.active()
    first.write({"prompts/triage.md": GOOD})
    first.commit()
    git(first.root, "push", "-q")
    steps = [team.clone(name, init=False).api().release()["triage"] for name in ("ci", "ci-again")]
    assert [(step.outcome, step.candidate_id) for step in steps] == [("waiting", steps[0].candidate_id)] * 2
    first.api().pull()
    assert (first.active(), first.api().status().next) == (before, steps[0].next.partition("&& ")[2])
    assert first.api().candidate().candidate.authors == ("test@example.com",)


def test_a_new_clone_can_roll_back_at_once(team):
    first = team.start()
    switch = first.release()
    assert team.clone("second", init=False).api().rollback("triage", "an incident").content_hash == switch.previous
    first.api().pull()
    assert first.active() == switch.previous


def test_an_automatic_promotion_is_replayed_from_its_evidence_in_another_clone(team, model):
    first = team.start(policy='rule = "improve"\nauto_promote = true\n')
    candidate = first.qualified()
    assert first.api().promote(candidate).automatic
    model.requests.clear()
    auditor = team.clone("auditor").api()
    events = {event["kind"]: event["payload"] for event in auditor.log() if event["candidate_id"] == candidate}
    assert " ".join(events) == (
        "candidate.created candidate.prepared evaluation.started evaluation.completed candidate.qualified "
        "promotion.requested candidate.promoted observation.started"
    )
    assert events["candidate.promoted"]["report"] == events["evaluation.completed"]["attempt"]["report"]
    assert auditor.verify().ok and auditor.report(candidate).verdict == "qualified" and not model.requests


def test_transport_settings_that_a_checkout_includes_by_its_git_directory_apply(team, tmp_path):
    """That is how actions/checkout stores its token."""
    team.start()
    second, included = team.clone("second", init=False), tmp_path / "credentials.config"
    git(second.root, "config", "--file", included, "protocol.file.allow", "never")
    git(second.root, "config", f"includeIf.gitdir:{second.root}/.git.path", included)
    with refused("storage_error", "not allowed"):
        second.api().pull()
