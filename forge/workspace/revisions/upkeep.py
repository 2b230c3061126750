"""Keeps the store small and quick: merges packs, drops old revisions, sweeps up after killed commands."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

import pygit2

from forge.protocol.events import timestamp
from forge.store.disk import PARTIAL, sync_folder
from forge.store.pack import PREFIX
from forge.store.repository import storage_errors
from forge.workspace.layout import ledger_commit
from forge.workspace.revisions.journal import CREATED, DROPPED, RELEASED, Journal
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.results import Collected

MAX_PACKS = 32
# Merging is part of a checkpoint, so it leaves large packs to `gc`.
_MERGED_BYTES = 64 * 2**20
# A fetch writes objects before any ref names them, and need not hold a lock.
_GRACE_SECONDS = 24 * 3600


def merge_packs(objects: Objects) -> None:
    """Every lookup asks every pack. Merging the smallest keeps them few, and copies each byte only a few times."""
    if sum(name.endswith(".idx") for name in os.listdir(objects.folder)) <= MAX_PACKS:
        return
    whole = (pack for pack in objects.folder.glob(f"{PREFIX}-*.pack") if pack.with_suffix(".idx").exists())
    packs = sorted((size, pack) for pack in whole if (size := pack.stat().st_size) < _MERGED_BYTES)
    totals = list(accumulate(size for size, _ in packs))
    count = max((at + 1 for at in range(1, len(packs)) if packs[at][0] < totals[at - 1] < _MERGED_BYTES), default=0)
    if count >= MAX_PACKS // 2:
        merged = [pack for _, pack in packs[:count]]
        _repack(objects, merged, "--stdin-packs", "--window=0", stdin="".join(f"{pack.name}\n" for pack in merged))


def collect(
    objects: Objects, journal: Journal, keep_last: int, keep_days: float, now: datetime, dry_run: bool
) -> Collected:
    """The caller holds the locks of both the revisions and the ledger."""
    store = objects.store
    ledger_commit(store)  # Refuses if its ref is lost, since all its objects would then be garbage.
    before = _size(store.path / "objects")
    oldest = now - timedelta(days=keep_days)
    logged, needed = _needed(journal, keep_last, timestamp(oldest))
    with storage_errors("list the revisions"):
        refs = {ref.rpartition("/")[2]: ref for ref in store.git.references if ref.startswith(f"{journal.refs}/")}
        # A ref with no event is a killed checkpoint's, or all that is left of a lost log. It ages like the rest.
        for revision in refs.keys() - logged:
            if store.git[revision].peel(pygit2.Commit).commit_time >= oldest.timestamp():
                needed.add(revision)
    dropped = sorted(refs.keys() - needed)
    if not dry_run:
        if dropped:
            journal.record(DROPPED, revisions=dropped)
            _remove([store.path / "packed-refs.lock", *(store.path / journal.refs).glob("*.lock")])
            objects.git("update-ref", "--stdin", stdin="".join(f"delete {refs[one]}\n" for one in dropped).encode())
            # A ref that came back after a power cut would name objects that are gone.
            os.sync()
        _sweep(objects)
        packs = [pack for pack in objects.folder.glob("*.pack") if pack.name.startswith(PREFIX) or _is_old(pack)]
        _repack(objects, packs, "--all", "--reflog")
        objects.git("prune", f"--expire={_GRACE_SECONDS}.seconds.ago")
    return Collected(dropped, len(refs) - len(dropped), before, _size(store.path / "objects"))


def _needed(journal: Journal, keep_last: int, oldest: str) -> tuple[set[str], set[str]]:
    """All the revisions that the log made, and those to keep. Raises unless the whole chain is sound."""
    used: dict[str, str] = {}
    made: set[str] = set()
    held: dict[str, set[str]] = defaultdict(set)
    for event in map(json.loads, journal.log.lines()):
        said = event["payload"]
        if event["kind"] == CREATED:
            made.add(said["created"])
        if event["kind"] == RELEASED:
            held.pop(event["session_id"], None)
        elif event["kind"] != DROPPED:
            # A revision that was restored, or that a restore left, is as young as that restore.
            for revision in filter(None, (said.get("previous"), said.get("revision"), said["current"])):
                used.pop(revision, None)
                used[revision] = event["occurred_at"]
                if event["session_id"]:
                    held[event["session_id"]].add(revision)
    needed = {revision for revision, when in used.items() if when > oldest}.union(
        list(used)[-keep_last:], *held.values()
    )
    if degraded := journal.degraded:
        needed |= {degraded.revision, degraded.previous}
    return made, needed


def _repack(objects: Objects, replaced: list[Path], *options: str, stdin: str = "") -> None:
    arguments = ("--quiet", "--non-empty", "--delta-base-offset", *options, str(objects.folder / PREFIX))
    written = objects.git("pack-objects", *arguments, stdin=stdin.encode()).decode().split()
    sync_folder(objects.folder)
    for pack in replaced:
        if pack.stem.rpartition("-")[2] not in written and not pack.with_suffix(".keep").exists():
            _remove(pack.with_suffix(suffix) for suffix in (".idx", ".pack", ".rev", ".bitmap", ".mtimes"))


def _sweep(objects: Objects) -> None:
    """Comes before packing, since leftovers may be what filled the disk."""
    folder = objects.folder
    _remove(pack for pack in folder.glob(f"{PREFIX}-*.pack") if not pack.with_suffix(".idx").exists())
    _remove(file for file in folder.glob("tmp_*") if file.name == "tmp_pack_revisions" or _is_old(file, 3600))
    _remove([folder / PARTIAL, *(objects.store.path / "refs" / "forge" / "revisions").glob(f"*/{PARTIAL}")])
    # Git's own summaries of the packs and the commits would name what is about to go.
    _remove([folder / "multi-pack-index", *(folder.with_name("info") / name for name in ("commit-graph", "packs"))])


def _is_old(file: Path, seconds: int = _GRACE_SECONDS) -> bool:
    return file.stat().st_mtime < time.time() - seconds


def _remove(files: Iterable[Path]) -> None:
    for file in list(files):
        file.unlink(missing_ok=True)


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
