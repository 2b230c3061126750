import pytest

from tests.project import GOOD, POOR, git
from tests.refusals import refused


def test_a_candidate_is_frozen_and_new_content_gets_a_new_id(project):
    project.create()
    first = project.candidate(GOOD)
    second = project.candidate("Hue: {{ text }}")
    api = project.api()
    assert first != second
    assert api.candidate(first).candidate.content_hash != api.candidate(second).candidate.content_hash
    assert "+Colour: {{ text }}\n" in api.diff(first[:8])
    assert api.candidate().id == second
    assert [state.id for state in api.candidates()] == [second, first]


def test_unchanged_files_make_no_candidate(project):
    with refused("validation", "same as its active version"):
        project.create().candidate(POOR)


def test_files_can_come_from_a_commit(project):
    project.create().write({"prompts/triage.md": GOOD})
    commit = project.commit()
    project.write({"prompts/triage.md": "unsaved {{ text }}"})
    state = project.api().create_candidate("triage", "goal", revision="HEAD")
    assert state.candidate.source_commit == commit
    assert "unsaved" not in project.api().diff(state.id)


def test_the_users_repository_is_left_alone_and_git_gc_loses_nothing(project):
    project.create().commit()
    before = git(project.root, "for-each-ref"), git(project.root, "ls-files", "--stage")
    project.release()
    assert (git(project.root, "for-each-ref"), git(project.root, "ls-files", "--stage")) == before
    git(project.root, "clean", "-fdx")
    git(project.api().store.path, "gc", "--prune=now", "--quiet")
    git(project.api().store.path, "fsck", "--strict")
    assert project.api().verify().ok


def test_a_folder_with_no_repository_keeps_its_store_after_git_init(project):
    project.create(repository=False).release()
    active = project.active()
    git(project.root, "init", "-q")
    project.commit()
    assert project.active() == active
    assert "store" not in git(project.root, "ls-files")


def test_ignored_files_and_secrets_stay_out_of_a_folder_target(project):
    project.create(files={".gitignore": "*.log\n"})
    candidate = project.candidate(files={"prompts/debug.log": "x", "prompts/.env": "KEY=1"})
    assert project.api().candidate(candidate).candidate.changed_paths == ("prompts/triage.md",)


def test_a_symbolic_link_is_refused(project, tmp_path):
    project.create()
    (tmp_path / "secret").write_text("secret")
    (project.root / "prompts/link.md").symlink_to(tmp_path / "secret")
    with refused("validation", "prompts/link.md", "symbolic link"):
        project.candidate()


@pytest.mark.parametrize(
    ("path", "content", "level"),
    [
        ("notes.md", "text", "L0"),
        ("run.py", "pass", "L2"),
        ("tool", "#!/bin/sh", "L2"),
        ("requirements.txt", "x", "L2"),
    ],
)
def test_the_riskiest_changed_file_sets_the_level(project, path, content, level):
    candidate = project.create().candidate(files={f"prompts/{path}": content})
    assert project.api().candidate(candidate).candidate.risk_level == level


@pytest.mark.parametrize("path", ["suites", "suites/triage/cases.csv", ".pulsing/forge.toml", "**"])
def test_a_target_that_takes_in_its_judge_is_refused(project, path):
    with refused("permission_denied", "L3"):
        project.create(paths=["prompts", path])


def test_a_command_id_repeats_no_effect_and_serves_one_command(project, model):
    project.create().write({"prompts/triage.md": GOOD})
    api = project.api()
    created = [api.create_candidate("triage", "goal", command_id="a").id for _ in range(2)]
    reports = [api.evaluate(created[0], command_id="b") for _ in range(2)]
    for _ in range(2):
        api.promote(created[0], approve=True, command_id="c")
    for _ in range(2):
        api.rollback("triage", "why", command_id="d")
    assert created[0] == created[1]
    assert reports[0].to_json() == reports[1].to_json()
    assert len(set(project.kinds())) == len(project.kinds())
    with refused("conflict", "already used"):
        api.create_candidate("triage", "another goal", command_id="a")


def test_each_command_needs_its_capability(project, monkeypatch):
    candidate = project.create().qualified()
    with refused("permission_denied", "promotion.approve"):
        project.api(capabilities=["promotion.promote"]).promote(candidate, approve=True)
    monkeypatch.setenv("FORGE_CAPABILITIES", "ledger.read")
    for command in (
        lambda api: api.init(),
        lambda api: api.create_candidate("triage", "goal"),
        lambda api: api.evaluate(candidate),
        lambda api: api.approve(candidate),
        lambda api: api.deny(candidate),
        lambda api: api.promote(candidate),
        lambda api: api.archive(candidate),
        lambda api: api.rollback("triage", "why"),
    ):
        with refused("permission_denied"):
            command(project.api())
    assert all(event["payload"]["capability"] for event in project.api().log())


def test_an_archived_candidate_cannot_be_promoted(project):
    candidate = project.create().qualified()
    project.api().archive(candidate)
    with refused("conflict", "archived"):
        project.api().promote(candidate, approve=True)
