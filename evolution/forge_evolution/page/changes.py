"""The difference between two versions, file by file, in the form that the workspace's history has too."""

from typing import Any

from forge.protocol.files import File, Files, changed_paths
from forge_evolution.diffs import unified

MOST_FILES = 200
MOST_PATCH = 2**19
MOST_IN_ALL = 2**22


def changes(old: Files, new: Files) -> dict[str, Any]:
    """Names and modes are apart from the text, so that no file's content can pass for another file."""
    paths, found, room = changed_paths(old, new), [], MOST_IN_ALL
    for path in paths[:MOST_FILES]:
        before, after = old.get(path), new.get(path)
        patch = _hunks(before, after)
        if patch and len(patch) > min(MOST_PATCH, room):
            patch = None
        room -= len(patch or "")
        status = "modified" if before and after else "added" if after else "removed"
        found.append(
            {"path": path, "status": status, "old_mode": _mode(before), "new_mode": _mode(after), "patch": patch}
        )
    return {"changes": found, "more": len(paths) - len(found)}


def _hunks(before: File | None, after: File | None) -> str | None:
    """None for what is not text."""
    old, new = ({"file": File(side.data if side else b"")} for side in (before, after))
    hunks = unified(old, new).partition("\n@@")[2]
    return f"@@{hunks}" if hunks else "" if old == new else None


def _mode(file: File | None) -> str | None:
    return file and ("100755" if file.executable else "100644")
