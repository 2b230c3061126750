"""The verbs, as a person types them."""

import pytest

import forge
from tests.project import Project, git
from tests.revisions.folders import write


@pytest.fixture
def shell(root):
    return Project(root)


def test_a_round_of_every_verb(root, shell):
    write(root, {"docs/a.md": "one\ntwo\n", "b": "b"})
    first = shell.json("checkpoint", "-m", "Start\x1b[2J")["revision"]
    write(root, {"docs/a.md": "one\n2\n", "b": "edited", "new.bin": b"\0"})
    (root / "docs/a.md").chmod(0o755)
    assert shell.forge("diff", "--path", "docs", "--path", "new.bin").stdout.splitlines() == [
        "modified docs/a.md (100644 to 100755)",
        *("@@ -1,2 +1,2 @@", " one", "-two", "+2"),
        "added    new.bin (binary or large)",
    ]
    restored = Project(root / "docs").json("restore", first[:6], "a.md")
    assert (restored["written"], shell.read("b")) == (["docs/a.md"], "edited")
    assert f"Restored {restored['previous'][:12]}: 1 written, 0 removed." in shell.forge("undo").stdout
    lines = shell.forge("history").stdout.splitlines()
    assert [line[0] for line in lines] == [" ", "*", " "]
    assert lines[-1].endswith("Start\\x1b[2J")
    assert "Dropped 2 revisions and kept 1." in shell.forge("gc", "--keep-last", 1, "--keep-days", 0).stdout


def test_a_restore_that_falls_short_exits_with_no(root, shell):
    write(root, {"a": "1"})
    forge.Workspace(root).checkpoint()
    write(root, {".gitignore": "a", "a": "2"})
    assert "Not restored: a is in the way" in shell.forge("restore", status=1).stderr


def test_bad_input_is_named(root, shell):
    assert "forge checkpoint" in shell.json("undo", status=2)["error"]["hint"]
    assert not (root / ".git/forge").exists()
    forge.Workspace(root).checkpoint()
    assert "no revision 'HEAD'" in shell.forge("restore", "HEAD", status=2).stderr
    assert "Neither side holds typo" in shell.forge("diff", "--path", "typo", status=2).stderr
    write(root, {".pulsing/revisions.toml": "keep_lats = 1"})
    assert "Did you mean 'keep_last'" in shell.forge("gc", status=2).stderr


def test_a_candidate_is_made_from_a_revision(tmp_path):
    project = Project(tmp_path / "project", "http://127.0.0.1:1/v1").create()
    project.write({"prompts/triage.md": "Saved {{ text }}"})
    saved = project.json("checkpoint")["revision"]
    project.write({"prompts/triage.md": "Later {{ text }}"})
    made = project.json("candidate", "create", "triage", "--goal", "g", "--from", saved[:8])["candidate_id"]
    assert project.api().candidate(made).candidate.source_revision == saved
    project.commit()
    git(project.root, "tag", "latest")
    refused = project.forge("candidate", "create", "triage", "--goal", "g", "--from", "latest", status=2)
    assert "both a commit and a workspace revision" in refused.stderr
    project.forge("checkpoint")
    assert project.json("gc", "--keep-last", 1, "--keep-days", 0)["dropped"] == [saved]
    assert "+Saved {{ text }}" in project.api().diff(made)
    assert project.json("verify")["revisions"] == 1


def test_verify_covers_revisions_where_there_is_no_ledger(root, shell):
    write(root, {"a": "1"})
    shell.forge("checkpoint", "-m", "first")
    assert shell.forge("verify").stdout == "Verified 1 workspace revision.\n"
    log = root / ".git/forge/revisions/main/log.jsonl"
    log.write_bytes(log.read_bytes().replace(b"first", b"other"))
    assert "log.jsonl" in shell.forge("verify", status=1).stdout


def test_broken_settings_stop_a_checkpoint_but_not_the_restore_that_mends_them(root):
    write(root, {".pulsing/revisions.toml": "keep_last = 5"})
    good = forge.Workspace(root).checkpoint()
    write(root, {".pulsing/revisions.toml": "keep_last = ="})
    with pytest.raises(forge.ForgeError, match=r"revisions\.toml"):
        forge.Workspace(root).checkpoint()
    assert forge.Workspace(root).restore(good).complete
    assert (root / ".pulsing/revisions.toml").read_text() == "keep_last = 5"
