"""Reads the files that patterns name, exactly, from a folder or from a git commit."""

import os
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, covers, is_confined
from forge.store.disk import PARTIAL
from forge.workspace import git
from forge.workspace.layout import LOCAL_STORE, Workspace

Source = Callable[[Sequence[str]], Files]

_LINK, _SUBMODULE = b"120000", b"160000"

MAX_FILES = 10_000
MAX_BYTES = 512 * 2**20

# Never swept up by a folder or a glob: litter, and the usual home of secrets.
_LITTER = re.compile(rf"\.git|__pycache__|\.DS_Store|\.env(\..*)?|{re.escape(PARTIAL)}")


def working_files(workspace: Workspace) -> Source:
    """Folders and globs leave out what git ignores. A file that is named outright is always read."""

    def ignored(folders: Sequence[str]) -> set[str]:
        repository = []
        if workspace.store_path == workspace.root / LOCAL_STORE:
            repository = [f"--git-dir={workspace.store_path}", "--work-tree=."]
        listing = [
            "--literal-pathspecs",
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ]
        found = git.run(workspace.root, *repository, *listing, "--", *(folder or "." for folder in folders))
        return {path.rstrip("/") for path in os.fsdecode(found).split("\0") if path}

    return lambda patterns: read_folder(workspace.root, patterns, ignored)


def read_folder(
    root: Path, patterns: Sequence[str], ignored: Callable[[Sequence[str]], set[str]] = lambda _: set()
) -> Files:
    named = {pattern for pattern in patterns if (root / pattern).is_file()}
    starts = {_fixed_part(root, pattern) for pattern in patterns if pattern not in named}
    for path in named | starts:
        if link := symlink_on(root, path):
            raise _unreadable(link, "is a symbolic link")
    folders = sorted(start for start in starts if (root / start).is_dir())
    skipped = ignored(folders) if folders else set()
    paths = named | {path for start in folders for path in _walk(root, start, skipped) if covers(patterns, path)}
    stats = {path: (root / path).lstat() for path in sorted(paths)}
    _check_size([status.st_size for status in stats.values()], patterns)
    for path, status in stats.items():
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable(path, "is a symbolic link or a special file")
    return {
        _checked(path): File((root / path).read_bytes(), bool(status.st_mode & stat.S_IXUSR))
        for path, status in stats.items()
    }


def commit_files(root: Path, revision: str) -> Source:
    commit = resolve_commit(root, revision)
    entries = _list_commit(root, commit, "")

    def read(patterns: Sequence[str]) -> Files:
        def is_wanted(path: str) -> bool:
            return path in patterns or (covers(patterns, path) and not any(map(_LITTER.fullmatch, path.split("/"))))

        def is_on_the_way(path: str) -> bool:
            return is_wanted(path) or any(pattern.startswith(f"{path}/") for pattern in patterns)

        while submodules := [
            path for path, entry in entries.items() if entry.mode == _SUBMODULE and is_on_the_way(path)
        ]:
            for path in submodules:
                entries.update(_list_submodule(root, path, entries[path].oid))
                del entries[path]
        for path, entry in entries.items():
            if entry.mode == _LINK and is_on_the_way(path):
                raise _unreadable(f"{path} in {revision}", "is a symbolic link")
        files: dict[str, File] = {}
        wanted = {_checked(path): entry for path, entry in entries.items() if is_wanted(path)}
        for repository in {entry.repository for entry in wanted.values()}:
            own = {path: entry for path, entry in wanted.items() if entry.repository == repository}
            files |= _read_blobs(repository, own, patterns, nested=repository != root)
        return files

    return read


class _Listed(NamedTuple):
    repository: Path
    mode: bytes
    oid: str


def _list_commit(repository: Path, commit: str, prefix: str) -> dict[str, _Listed]:
    # Without sizes, for which a partial clone would download every file.
    entries = {}
    for row in git.run(repository, "ls-tree", "-r", "-z", commit, nested=bool(prefix)).split(b"\0")[:-1]:
        fields, _, name = row.partition(b"\t")
        mode, _, oid = fields.split()
        entries[prefix + os.fsdecode(name)] = _Listed(repository, mode, oid.decode())
    return entries


def _list_submodule(root: Path, path: str, commit: str) -> dict[str, _Listed]:
    folder = root / path
    if (
        symlink_on(root, path)
        or not (folder / ".git").exists()
        or git.attempt(folder, "cat-file", "-e", commit, nested=True).returncode
    ):
        raise ForgeError(
            Code.VALIDATION,
            f"The submodule {path} is not checked out, or lacks its commit {commit[:12]}.",
            hint=f"Run: git submodule update --init --recursive && git -C {shlex.quote(path)} fetch origin {commit}",
        )
    return _list_commit(folder, commit, f"{path}/")


def _read_blobs(repository: Path, entries: dict[str, _Listed], patterns: Sequence[str], *, nested: bool) -> Files:
    ids = "".join(f"{entry.oid}\n" for entry in entries.values()).encode()
    sizes = git.run(repository, "cat-file", "--batch-check=%(objectsize)", stdin=ids, nested=nested).splitlines()
    if not all(map(bytes.isdigit, sizes)):
        raise ForgeError(Code.STORAGE_ERROR, f"git lacks some of {', '.join(patterns)}.", hint="Run `git fetch`.")
    _check_size(list(map(int, sizes)), patterns)
    blobs = BytesIO(git.run(repository, "cat-file", "--batch", stdin=ids, nested=nested))
    files = {}
    for (path, entry), size in zip(entries.items(), sizes, strict=True):
        blobs.readline()
        files[path] = File(blobs.read(int(size) + 1)[:-1], entry.mode == b"100755")
    return files


def resolve_commit(root: Path, revision: str) -> str:
    found = git.attempt(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if found.returncode:
        hint = "Check the name, or fetch it first: git fetch origin BRANCH"
        if git.attempt(root, "rev-parse", "--is-shallow-repository").stdout.startswith(b"true"):
            hint = "This clone is shallow. Run `git fetch --depth=1 origin BRANCH` and name FETCH_HEAD."
        raise ForgeError(Code.VALIDATION, f"'{revision}' is not a commit in this repository.", hint=hint)
    return git.text(found.stdout)


def symlink_on(root: Path, path: str) -> str | None:
    """The first symbolic link on the way from `root` to `path`, itself included."""
    parts = path.split("/") if path else []
    ways = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
    return next((way for way in ways if (root / way).is_symlink()), None)


def _fixed_part(root: Path, pattern: str) -> str:
    if (root / pattern).is_dir():
        return pattern
    return "/".join(takewhile(lambda part: not re.search(r"[*?\[]", part), pattern.split("/")))


def _walk(root: Path, folder: str, skipped: set[str]) -> Iterator[str]:
    with os.scandir(root / folder) as listing:
        entries = list(listing)
    for entry in entries:
        path = f"{folder}/{entry.name}" if folder else entry.name
        if path in skipped or path.startswith(LOCAL_STORE) or _LITTER.fullmatch(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(root, path, skipped)
        else:
            yield path


def _checked(path: str) -> str:
    # A name that is not UTF-8 reaches Python as lone surrogates, and libgit2 will not store it.
    if not is_confined(path) or re.search("[\ud800-\udfff]", path):
        raise ForgeError(Code.VALIDATION, f"Forge cannot store the file name {path!r}.", hint="Rename the file.")
    return path


def _check_size(sizes: list[int], patterns: Sequence[str]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
        raise ForgeError(
            Code.VALIDATION,
            f"{', '.join(patterns)}: {len(sizes):,} files of {sum(sizes) / 2**20:,.0f} MB, "
            f"over the limit of {MAX_FILES:,} files and {MAX_BYTES // 2**20} MB.",
            hint="Name narrower paths, or list what does not belong in .gitignore.",
        )


def _unreadable(path: str, why: str) -> ForgeError:
    return ForgeError(
        Code.VALIDATION,
        f"{path} {why}, so what it holds could change after it was frozen.",
        hint="Put the real file there, or name the real file's path instead.",
    )
