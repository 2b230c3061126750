"""Moves a folder from one set of files to another without losing anything that is in neither."""

import stat
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, changed_paths
from forge.protocol.records import Record
from forge.store.disk import replace_file, sync_folder
from forge.workspace.sources import symlink_on


class Followed(Record):
    written: list[str] = Field(default_factory=list)
    removed: list[str] = Field(default_factory=list)
    kept: list[str] = Field(default_factory=list)
    """Left alone, because they hold edits of their own."""


def follow(root: Path, old: Files, new: Files) -> Followed:
    """Changes each file that still matches `old` to match `new`. Safe to repeat after an interruption."""
    followed = Followed()
    # Removals come first, to make way where a file becomes a folder or a folder a file.
    for path in sorted(changed_paths(old, new), key=lambda path: path in new):
        try:
            if _matches(root, path, new.get(path)):
                continue
            if not _matches(root, path, old.get(path)) or _is_obstructed(root, path):
                followed.kept.append(path)
            elif path in new:
                _write(root / path, new[path])
                followed.written.append(path)
            else:
                _remove(root, path)
                followed.removed.append(path)
        except OSError as error:
            raise ForgeError(
                Code.STORAGE_ERROR,
                f"Could not update {root / path}: {error.strerror}.",
                hint="Check that its disk has room and that you may write to its folder.",
            ) from None
    for path in followed.written:
        if (root / path).read_bytes() != new[path].data:
            raise ForgeError(Code.STORAGE_ERROR, f"{root / path} does not hold what was just written to it.")
    return followed


def materialize(root: Path, files: Files) -> None:
    """Fills a new scratch folder, which no crash needs to survive."""
    root.mkdir(parents=True, exist_ok=True)
    for path, file in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(file.data)
        (root / path).chmod(0o755 if file.executable else 0o644)


def _matches(root: Path, path: str, file: File | None) -> bool:
    place = root / path
    if symlink_on(root, path):
        return False
    if not place.is_file():
        return file is None
    return file == File(place.read_bytes(), bool(place.stat().st_mode & stat.S_IXUSR))


def _is_obstructed(root: Path, path: str) -> bool:
    place = root / path
    folders = [root / parent for parent in Path(path).parents]
    return (place.exists() and not place.is_file()) or any(way.exists() and not way.is_dir() for way in folders)


def _write(place: Path, file: File) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.exists():
        # Who may read the file is the user's choice, and is kept.
        mode = stat.S_IMODE(place.stat().st_mode) & 0o666
        replace_file(place, file.data, mode | (mode & 0o444) >> 2 if file.executable else mode, exact_mode=True)
    else:
        replace_file(place, file.data, 0o777 if file.executable else 0o666)


def _remove(root: Path, path: str) -> None:
    (root / path).unlink()
    sync_folder((root / path).parent)
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            (root / parent).rmdir()
