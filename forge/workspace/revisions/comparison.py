"""Reads stored revisions: what differs between two, and whether all are whole."""

import os
from collections.abc import Iterator
from typing import Literal

import pygit2

from forge.protocol.errors import Code, ForgeError
from forge.store.events import parse_line
from forge.workspace.revisions.ignore import Rules
from forge.workspace.revisions.journal import CREATED, DROPPED, Journal, root_of
from forge.workspace.revisions.manifest import Entry, differences, read_folder
from forge.workspace.revisions.objects import Objects
from forge.workspace.revisions.results import Change, short
from forge.workspace.revisions.selection import Selection

PATCHED_BYTES = 2**20


def changed(
    objects: Objects, old: Entry | None, new: Entry | None, selection: Selection, folder: bytes = b""
) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    """Each path that differs. A folder is listed apart from a file of its name, and only if it or its mode changed."""
    for name, *sides in differences(read_folder(objects, old, folder), read_folder(objects, new, folder)):
        path = folder + name
        before, after = (side if side and not side.is_folder else None for side in sides)
        if (before or after) and selection.covers(path):
            yield path, before, after
        before, after = (side if side and side.is_folder else None for side in sides)
        if selection.leads_to(path, before or after):
            if (before and before.mode) != (after and after.mode) and selection.covers(path):
                yield path + b"/", before, after
            yield from changed(objects, before, after, selection, path + b"/")


def uncovered(objects: Objects, old: Entry | None, new: Entry, rules: Rules, folder: bytes = b"") -> Iterator[bytes]:
    """The topmost paths of `new` that `old` ignores."""
    before = read_folder(objects, old, folder)
    rules = rules.within(folder, before.sources)
    for name, was, now in differences(before, read_folder(objects, new, folder)):
        if now and not was and rules.ignores(folder, name, now.is_folder):
            yield folder + name
        elif now and now.is_folder:
            yield from uncovered(objects, was, now, rules, folder + name + b"/")


def describe(objects: Objects, path: bytes, old: Entry | None, new: Entry | None, with_patch: bool) -> Change:
    status: Literal["added", "removed", "modified"] = "modified" if old and new else "added" if new else "removed"
    modes = (side and (f"{side.mode:06o}" if side.mode else "left out") for side in (old, new))
    old_mode, new_mode = (mode or None for mode in modes)
    return Change(
        os.fsdecode(path), status, old_mode, new_mode, _patch(objects, path, old, new) if with_patch else None
    )


def _patch(objects: Objects, path: bytes, old: Entry | None, new: Entry | None) -> str | None:
    if any(side and (side.is_folder or side.omission or side.size > PATCHED_BYTES) for side in (old, new)):
        return None
    before, after = (b"".join(objects.chunks(side, path)) if side else b"" for side in (old, new))
    if b"\0" in before or b"\0" in after:
        return None
    # libgit2's diff, because difflib takes minutes over a long file of similar lines.
    hunks = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT).data.partition(b"\n@@")[2]
    return (b"@@" + hunks).decode(errors="backslashreplace") if hunks else ""


def audit(objects: Objects, journal: Journal) -> Iterator[str]:
    """Raises if the log's chain is broken."""
    events = list(map(parse_line, journal.log.lines()))
    if len(events) < journal.reached:
        yield (
            f"{journal.log.path} has {len(events):,} of its {journal.reached:,} events. "
            f"Restore it from a backup, or remove {journal.mark} to accept the loss."
        )
    dropped = {revision for event in events if event.kind == DROPPED for revision in event.payload["revisions"]}
    checked: set[bytes] = set()
    for event in events:
        if event.kind == CREATED and (revision := event.payload["created"]) not in dropped:
            if not journal.is_kept(revision):
                yield f"Revision {short(revision)} has lost its ref."
            elif not objects.is_whole(bytes.fromhex(revision)):
                yield f"Revision {short(revision)} has lost its commit."
            for problem in _problems(objects, root_of(event), b"", checked):
                yield f"Revision {short(revision)}: {problem}"
    if degraded := journal.degraded:
        yield f"The restore of {short(degraded.revision)} is unfinished. {degraded.reason} {degraded.cure}"


def _problems(objects: Objects, entry: Entry, path: bytes, checked: set[bytes]) -> Iterator[str]:
    """Reads everything below `entry` that is not yet in `checked`."""
    key = entry.hash + entry.oid
    if entry.omission or key in checked:
        return
    checked.add(key)
    try:
        if entry.is_folder:
            if entry.files:
                objects.read(entry.oid, b"The git tree of ./" + path)
            for name, child in read_folder(objects, entry, path).entries.items():
                yield from _problems(objects, child, path + name + b"/" * child.is_folder, checked)
        else:
            for _ in objects.chunks(entry, path):
                pass
    except ForgeError as error:
        if error.code is not Code.STORAGE_ERROR:
            raise
        yield error.message
