"""What no tool may change, because it decides how an agent is judged or what it is allowed."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import NamedTuple

from forge.tools.judges import judging
from forge.workspace import git
from forge.workspace.config import Config
from forge.workspace.controller import find_controller
from forge.workspace.layout import LOCAL_STORE, Workspace

RESERVED = (".git", ".pulsing")


class Protected(NamedTuple):
    read_only: list[Path]
    hidden: list[Path]
    surroundings: list[Path]
    """The rest of the checkout and its git directory, which git and most build tools need to read."""


def protected(cwd: Path, project: Workspace, config: Config) -> Protected:
    root = project.root
    repository = git.answer(cwd, "rev-parse", "--absolute-git-dir", "--git-common-dir", "--show-toplevel")
    own, common, top = [(cwd / line).resolve() for line in repository.split("\n")] if repository else [None] * 3
    read_only = [folder / name for folder in (cwd, root) for name in RESERVED] + list(judging(root, config))
    hidden = [project.store_path, project.cache_path]
    hidden += [folder / f"{LOCAL_STORE}{end}" for folder in (cwd, root) for end in ("", "-cache")]
    surroundings = [root]
    if own and common and top:
        read_only += [own, common, top / ".git"]
        hidden += [common / "forge", common / "forge-cache", *common.glob("forge@*")]
        # A checkout of the home folder, as people keep for their dotfiles, is no project.
        surroundings += [] if Path.home().resolve().is_relative_to(top) else [top, own, common]
    return Protected([*read_only, *forge_itself(cwd)], hidden, surroundings)


def forge_itself(cwd: Path) -> list[Path]:
    """Whole environments, since any .pth file in one runs when the controller starts."""
    specs = filter(None, map(find_spec, ("forge", "forge_evolution")))
    packages = [Path(spec.origin).parent for spec in specs if spec.origin]
    programs = [Path(named).resolve() for named in (find_controller(), which("forge-evolution")) if named]
    environments = [program.parent.parent for program in programs if (program.parent.parent / "pyvenv.cfg").exists()]
    # One that holds the workspace, such as /usr for /usr/src/app, must not freeze it.
    prefixes = [Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if Path(prefix).resolve() not in cwd.parents]
    return [*prefixes, *packages, *programs, *environments]


@contextmanager
def reserved(path: str) -> Iterator[None]:
    """A sandbox can protect only what exists, so an empty folder stands in for as long as any command runs."""
    folder = _hold(path)
    try:
        yield
    finally:
        if folder is not None:
            with suppress(OSError):  # another command still holds it, or it is no stand-in
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rmdir(path)
            os.close(folder)


def _hold(path: str) -> int | None:
    while not os.path.isfile(path) and os.access(os.path.dirname(path), os.W_OK):
        with suppress(FileExistsError):
            os.mkdir(path)
        with suppress(FileNotFoundError):
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(folder, fcntl.LOCK_SH)
            if os.fstat(folder).st_nlink:
                return folder
            os.close(folder)
    return None
