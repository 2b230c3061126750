"""Differences between two sets of files, for people to read."""

import pygit2

from forge.protocol.files import Files, changed_paths


def unified(old: Files, new: Files) -> str:
    return "".join(_patch(path, old, new) for path in changed_paths(old, new))


def _patch(path: str, old: Files, new: Files) -> str:
    before, after = old.get(path), new.get(path)
    patch = pygit2.Patch.create_from(before and before.data, after and after.data, path, path).data
    mode = ""
    if (before is not None and before.executable) != (after is not None and after.executable) and after:
        mode = f"{path} is {'now' if after.executable else 'no longer'} executable\n"
    return mode + patch.decode(errors="replace")
