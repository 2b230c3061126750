from tests.evolution.tampering import flip, rewrite
from tests.project import GOOD, POOR
from tests.refusals import refused

SETUP = {"policy": 'rule = "no_new_failures"\n', "count": 6, "runner": 'prompt = "prompts/triage.md"'}


def test_a_rollback_restores_every_byte_and_removes_what_was_added(project):
    first = b"\xef\xbb\xbfColour:\r\n{{ text }} red\r\n"
    project.create(prompt=first, files={"prompts/old.md": "old"}, **SETUP)
    before = project.active()
    (project.root / "prompts/old.md").unlink()
    promoted = project.release(files={"prompts/parts/new.md": "new"})
    project.api().rollback("triage", "why")
    assert project.active() == before
    assert {path.name: path.read_bytes() for path in (project.root / "prompts").iterdir()} == {
        "triage.md": first,
        "old.md": b"old",
    }
    assert project.state(promoted.candidate_id) == "rolled_back"
    assert "candidate.promoted" in project.kinds()


def test_repeated_rollbacks_walk_back_and_never_toggle(project):
    project.create(**SETUP)
    first, second = project.release(), project.release("Hue: {{ text }}")
    assert project.state(first.candidate_id) == "archived"
    project.api().rollback("triage", "why")
    assert (project.read(), project.state(first.candidate_id)) == (GOOD, "observing")
    project.api().rollback("triage", "why")
    assert (project.read(), project.state(second.candidate_id)) == (POOR, "rolled_back")
    with refused("conflict", "first version"):
        project.api().rollback("triage", "why")
    assert project.api().verify().ok


def test_a_rollback_can_name_its_destination(project):
    first = project.create(**SETUP).active()
    project.release()
    project.release("Hue: {{ text }}")
    with refused("validation", first[:8]):
        project.api().rollback("triage", "why", to="nonsense")
    project.api().rollback("triage", "why", to=first[:8])
    assert project.read() == POOR


def test_a_rollback_needs_no_working_configuration(project):
    project.create(**SETUP).release()
    project.write({".pulsing/forge.toml": "[broken"})
    project.api().rollback("triage", "why")
    assert project.read() == POOR


def test_a_damaged_destination_degrades_the_target_until_a_rollback_succeeds(project):
    first = project.create(**SETUP).active()
    project.release()
    waiting = project.qualified("Hue: {{ text }}")
    path = f"{project.api().ledger().revisions.path(first)}/files/prompts/triage.md"
    rewrite(project, path, flip)
    with refused("storage_error", "degraded", path):
        project.api().rollback("triage", "why")
    assert project.api().status().targets["triage"].state == "degraded"
    rewrite(project, path, flip)
    with refused("conflict", "degraded"):
        project.api().promote(waiting, approve=True)
    project.api().rollback("triage", "why")
    assert (project.active(), project.api().status().targets["triage"].degraded) == (first, None)


def test_a_retry_finishes_a_rollback_whose_files_could_not_be_written(project):
    project.create(**SETUP).release()
    second = project.active()
    project.release("Hue: {{ text }}")
    # The name that the atomic write needs is taken by a folder, which stops root too.
    (project.root / "prompts/.forge-partial").mkdir()
    with refused("storage_error", "degraded"):
        project.api().rollback("triage", "why")
    (project.root / "prompts/.forge-partial").rmdir()
    project.api().rollback("triage", "why")
    assert (project.active(), project.read()) == (second, GOOD)
    assert project.api().verify().ok


def test_export_writes_verified_files_and_follows_a_rollback(project, tmp_path):
    project.create(**SETUP).release(files={"prompts/new.md": "new"})
    out = tmp_path / "out"
    project.api().export("triage", out)
    assert (out / "prompts/new.md").read_text() == "new"
    project.api().rollback("triage", "why")
    assert project.api().export("triage", out).removed == ["prompts/new.md"]
    assert (out / "prompts/triage.md").read_text() == POOR
    rewrite(project, f"{project.api().ledger().revisions.path(project.active())}/files/prompts/triage.md", flip)
    with refused("storage_error", "does not match its hash"):
        project.api().export("triage", tmp_path / "other")


def test_export_loses_nothing_that_the_store_lacks(project):
    project.create(**SETUP).write({"prompts/triage.md": "a draft {{ text }}"})
    with refused("conflict", "--force"):
        project.api().export("triage", project.root)
    assert project.read() == "a draft {{ text }}"
    project.candidate(None)
    project.api().export("triage", project.root)
    assert project.read() == POOR
