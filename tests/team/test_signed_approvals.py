import subprocess

import pytest

from forge.protocol.errors import ForgeError
from forge_evolution import approvals, signatures
from tests.project import GOOD, git


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ada", "dev", "lead", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    return folder


def policy(keys, rules=""):
    roles = {"ada": "[]", "dev": "[]", "lead": '["owner"]'}
    lines = (
        f'{name} = {{ key = "{(keys / f"{name}.pub").read_text().strip()}", roles = {r} }}\n'
        for name, r in roles.items()
    )
    return f'rule = "improve"\n{rules}\n[approvers]\n{"".join(lines)}'


def test_a_promotion_needs_its_count_and_roles_from_listed_keys(project, keys):
    candidate = project.create(policy=policy(keys, "approvals = 2\nrequired_roles = { owner = 1 }")).qualified()
    api = project.api()
    with pytest.raises(ForgeError, match="not an approver's"):
        api.approve(candidate, key=str(keys / "stranger"))
    for name, missing in (("ada", "1 of the 2"), ("ada", "1 of the 2"), ("dev", "role 'owner'")):
        with pytest.raises(ForgeError, match=missing):
            project.api(actor="lead").promote(candidate, approve=True, key=str(keys / name))
    git(project.root, "config", "gpg.format", "ssh")
    git(project.root, "config", "user.signingkey", str(keys / "lead"))
    project.forge("promote", candidate, "--approve")
    assert api.verify().ok


def test_an_author_cannot_approve_under_another_name(project, keys):
    candidate = project.create(policy=policy(keys, "self_approval = false")).qualified()
    with pytest.raises(ForgeError, match="one's own Candidate"):
        project.api(actor="dev").promote(candidate, approve=True, key=str(keys / "ada"))
    assert project.api(actor="dev").promote(candidate, approve=True, key=str(keys / "dev")).candidate_id == candidate


def test_removing_the_approvers_from_the_policy_grants_nothing(project, keys):
    project.create(policy=policy(keys))
    candidate = project.qualified(files={".pulsing/policies/triage.toml": 'rule = "improve"\nauto_promote = true\n'})
    assert "signed by ada or dev or lead" in project.forge("promote", candidate, status=4).stderr


@pytest.mark.parametrize("skipped", ["the approval", "the signature"])
def test_a_controller_that_skipped_a_check_is_caught_by_verify_and_by_teammates(team, keys, monkeypatch, skipped):
    first, second = team.start(policy=policy(keys)), team.clone("second")
    candidate, before = first.qualified(), second.active()
    with monkeypatch.context() as patched:
        if skipped == "the approval":
            patched.setattr(approvals.Requirement, "shortfall", lambda *_: None)
        else:
            patched.setattr(signatures, "is_valid", lambda *_: True)
        first.api().promote(candidate, approve=skipped == "the signature", key=str(keys / "stranger"))
    assert "cannot have happened" in first.forge("verify", status=1).stdout
    second.forge("pull", status=4)
    assert second.active() == before


def test_the_authors_of_signed_commits_are_read_whatever_git_is_set_to_show(project, tmp_path):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key := tmp_path / "signing"], check=True)
    project.create().write({"prompts/triage.md": GOOD})
    settings = {"gpg.format": "ssh", "user.signingKey": str(key), "commit.gpgSign": "1", "log.showSignature": "1"}
    for name, value in settings.items():
        git(project.root, "config", name, value)
    made = project.api().create_candidate("triage", "signed", revision=project.commit())
    assert made.candidate.authors == ("test@example.com",)
