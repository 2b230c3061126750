"""Retention, packing, and the files that revisions keep beside their objects."""

import os
import struct
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import forge
from forge.protocol.errors import Code
from forge.store import pack
from forge.workspace.revisions import scan, upkeep
from tests.project import git
from tests.refusals import refused
from tests.revisions.folders import assert_sound, store_of, write


def series(workspace, count, **settings):
    found = []
    for _ in range(count):
        write(workspace.root, {"a": os.urandom(20_000)})
        found.append(workspace.checkpoint(**settings).revision)
    return found


def kept(workspace):
    return [one.revision for one in reversed(workspace.history().revisions)]


def test_gc_drops_only_what_is_past_both_limits_and_frees_its_room(root):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    workspace = forge.Workspace(root, clock=lambda: now)
    old = series(workspace, 4)
    now += timedelta(days=31)
    young = series(workspace, 2)
    workspace.restore(old[0])
    assert workspace.gc().dropped == []
    assert workspace.gc(keep_last=1, dry_run=True).dropped == sorted(old[1:])
    assert kept(workspace) == old + young
    collected = workspace.gc(keep_last=1)
    assert kept(workspace) == [old[0], *young]
    assert collected.bytes_before - collected.bytes_after > 3 * 19_000
    with refused(Code.VALIDATION, "was dropped"):
        workspace.restore(old[1])
    assert_sound(workspace)


def test_a_session_keeps_its_revisions_until_it_lets_go(workspace):
    [shared] = series(workspace, 1)
    assert workspace.checkpoint(session_id="s").revision == shared
    own, others = series(workspace, 1, session_id="s"), series(workspace, 2)
    workspace.gc(keep_last=1, keep_days=0)
    assert kept(workspace) == [shared, *own, others[-1]]
    workspace.release("s")
    workspace.gc(keep_last=1, keep_days=0)
    assert kept(workspace) == others[-1:]


def test_gc_keeps_what_the_ledger_shares_with_a_dropped_revision(project):
    workspace = forge.Workspace(project.create().root)
    project.write({"prompts/triage.md": "Only here: {{ text }}"})
    workspace.checkpoint()
    project.api().create_candidate("triage", "a test")
    project.write({"prompts/triage.md": "{{ text }}"})
    workspace.checkpoint()
    assert len(workspace.gc(keep_last=1, keep_days=0).dropped) == 1
    assert project.api().verify().ok
    assert_sound(workspace)


def test_gits_own_gc_loses_nothing(root, workspace):
    first, *_ = series(workspace, 3)
    git(store_of(root), "gc", "-q", "--aggressive", "--prune=now")
    assert forge.Workspace(root).restore(first).written == ["a"]
    assert_sound(workspace)
    assert len(workspace.gc(keep_last=1, keep_days=0).dropped) == 2
    assert kept(workspace) == [first]
    assert_sound(workspace)


def test_folders_without_files_outlive_gc(root, workspace):
    write(root, {"a": "1"})
    (root / "empty/below").mkdir(parents=True)
    workspace.checkpoint()
    workspace.gc()
    assert_sound(workspace)
    write(root, {"empty/below/b": "1"})
    assert forge.Workspace(root).checkpoint().files == 2


def test_packs_stay_few(root, workspace):
    series(workspace, 2 * upkeep.MAX_PACKS)
    assert len(list(store_of(root).glob("objects/pack/*.pack"))) <= upkeep.MAX_PACKS
    assert_sound(workspace)


@pytest.mark.parametrize("long_from", [2**31, 1000])
def test_the_index_is_the_one_git_would_write(tmp_path, monkeypatch, long_from):
    monkeypatch.setattr(pack, "_LONG_OFFSET", long_from)
    writer = pack.PackWriter(tmp_path, lambda oid: False)
    for size in (0, 15, 16, 2047, 2048, 2**20, 5, 5):
        writer.add(pack.BLOB, bytes(size))
    with pytest.raises(pack.ShortRead):
        writer.add_stream(9, [b"short"])
    writer.add_stream(6, [b"str", b"eam"])
    writer.publish()
    [written] = tmp_path.glob("*.pack")
    assert struct.unpack_from(">I", written.read_bytes(), 8) == (8,)
    git(tmp_path, "index-pack", f"--index-version=2,{long_from - 1}", "-o", "gits", written)
    assert (tmp_path / "gits").read_bytes() == written.with_suffix(".idx").read_bytes()


def test_the_scan_cache_saves_reading_and_may_be_damaged(root, monkeypatch):
    def bytes_read():
        sizes = [0]
        saved = forge.Workspace(root, progress=lambda _, size: sizes.append(size)).checkpoint()
        return saved.revision, sizes[-1]

    monkeypatch.setattr(scan, "SETTLING_NS", -(10**9))
    write(root, {"a/b": "12345"})
    revision, size = bytes_read()
    assert (size, bytes_read()) == (5, (revision, 0))
    cache = store_of(root) / "revisions/main/scan"
    cache.write_bytes(cache.read_bytes()[:-3])
    assert bytes_read() == (revision, 5)


def test_verify_names_a_revision_whose_commit_is_damaged(root, workspace):
    (revision,) = series(workspace, 1)
    (file,) = store_of(root).glob("objects/pack/*.pack")
    rows = git(store_of(root), "verify-pack", "-v", file).splitlines()
    size, offset = next(map(int, row.split()[3:5]) for row in rows if row.startswith(revision))
    data = bytearray(file.read_bytes())
    data[offset + size - 1] ^= 0x55
    file.unlink()
    file.write_bytes(data)
    assert forge.Workspace(root).verify() == [f"Revision {revision[:12]} has lost its commit."]


def test_a_torn_last_line_is_no_event(root, workspace):
    first = series(workspace, 1)
    with (store_of(root) / "revisions/main/log.jsonl").open("ab") as log:
        log.write(b'{"hash":"12')
    assert (kept(workspace), workspace.verify()) == (first, [])
    assert first + series(workspace, 1) == kept(workspace)
    assert workspace.verify() == []


def test_a_changed_log_is_found_and_stops_gc(root, workspace):
    series(workspace, 3)
    log = store_of(root) / "revisions/main/log.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(lines[0] + lines[2])
    assert "does not follow" in workspace.verify()[0]
    with refused(Code.STORAGE_ERROR, "Event 2"):
        workspace.gc(keep_last=1, keep_days=0)
    log.write_bytes(lines[0].replace(b'"files":1', b'"files":2'))
    with refused(Code.STORAGE_ERROR, "Line 1", "move it aside"):
        workspace.checkpoint()


def test_a_lost_log_does_not_cost_the_revisions(root, workspace):
    [first] = series(workspace, 1)
    data = (root / "a").read_bytes()
    (store_of(root) / "revisions/main/log.jsonl").unlink()
    series(workspace, 1)
    workspace.gc(keep_last=1)
    assert subprocess.check_output(["git", "show", f"{first}:files/a"], cwd=store_of(root)) == data


@pytest.mark.parametrize("kept", [0, 2])
def test_verify_notices_a_log_that_lost_its_end_even_after_more_is_saved(root, kept):
    workspace = forge.Workspace(root)
    for number in range(4):
        workspace.checkpoint(str(number))
    log = store_of(root) / "revisions/main/log.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:kept]))
    workspace.checkpoint("later")
    (problem,) = workspace.verify()
    assert f"has {kept + 1} of its 4 events" in problem
    log.with_name("reached").unlink()
    assert workspace.verify() == []
