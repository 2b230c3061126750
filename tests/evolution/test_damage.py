import json
import re
import zlib

import pytest

from forge.protocol.canonical import canonical
from forge.store import chain
from forge.store.events import segment_path
from tests.evolution.tampering import flip, rewrite
from tests.project import GOOD, POOR, git
from tests.refusals import refused


def evidence(project, candidate):
    ledger = project.api().ledger()
    state, report = ledger.candidate(candidate), project.api().report(candidate)
    return {
        "log": segment_path(1),
        "report": ledger.artifacts.path(state.report),
        "results": ledger.artifacts.path(report.results[0].hash),
        "content": f"{ledger.revisions.path(state.candidate.content_hash)}/files/prompts/triage.md",
        "cases": f"{ledger.revisions.path(state.candidate.judge_ref)}/files/suites/triage/cases.csv",
    }


@pytest.mark.parametrize("what", ["log", "report", "results", "content", "cases"])
@pytest.mark.parametrize("where", ["in a commit", "on the disk"])
def test_a_changed_byte_is_named_by_verify_and_stops_promotion(project, what, where):
    candidate = project.create().qualified()
    path = evidence(project, candidate)[what]
    if where == "in a commit":
        rewrite(project, path, flip)
    else:
        oid = str(project.api().ledger().tree.entry(path).oid)
        file = project.api().store.path / "objects" / oid[:2] / oid[2:]
        file.chmod(0o644)
        file.write_bytes(zlib.compress(flip(zlib.decompress(file.read_bytes()))))
    audit = project.api().verify()
    assert not audit.ok
    assert any(path in problem for problem in audit.problems)
    with refused("conflict", "damaged", path):
        project.api().promote(candidate, approve=True)


@pytest.mark.parametrize("cure", ["fsck", "pull"])
def test_a_ledger_that_lost_its_ref_does_not_pass_for_an_empty_one(project, tmp_path, cure):
    released, store = project.create().release().content_hash, project.api().store.path
    if cure == "pull":
        git(tmp_path, "init", "-q", "--bare", "origin")
        git(project.root, "remote", "add", "origin", tmp_path / "origin")
        project.forge("push")
    (store / "refs/forge/ledger").unlink()
    assert "is missing" in project.forge("verify", status=1).stdout
    for verb in ("status", "gc", *["init"] * (cure == "fsck")):  # with a remote, init pulls first
        assert "refs/forge/ledger, is missing" in project.forge(verb, status=3).stderr
    if cure == "pull":
        project.forge("pull")
    else:
        (commit,) = re.findall(r"dangling commit (\w+)", git(store, "fsck"))
        git(store, "update-ref", "refs/forge/ledger", commit)
    assert project.active() == released and project.api().verify().ok


def test_verify_exits_1_and_promote_4(project):
    candidate = project.create().qualified()
    rewrite(project, segment_path(1), lambda log: log.replace(b"a test", b"a jest"))
    assert "Event 2 " in project.forge("verify", status=1).stdout
    project.forge("promote", candidate, "--approve", status=4)


def test_a_stored_state_that_the_log_does_not_support_is_refused(project):
    candidate = project.create(prompt=GOOD).evaluate(POOR).candidate_id
    path = f"candidates/{candidate[:2]}/{candidate}"
    rewrite(project, path, lambda state: state.replace(b'"stage":"rejected"', b'"stage":"qualified"'))
    assert project.api().verify().problems == [f"{path} in the ledger does not follow from the log."]
    with refused("conflict", "damaged"):
        project.api().promote(candidate, approve=True)


def test_a_log_that_was_cut_short_and_sealed_again_is_found(project):
    project.create().candidate()
    lines = project.api().ledger().tree.read(segment_path(1)).splitlines(keepends=True)
    rewrite(project, segment_path(1), lambda _: lines[0])
    rewrite(
        project, "head.json", lambda head: canonical({**json.loads(head), "seq": 1, "hash": chain.hash_of(lines[0])})
    )
    assert any("rewritten" in problem for problem in project.api().verify().problems)
