"""Where Forge looks for the programs that it runs outside the sandbox, such as git.

An activated .venv/bin is on PATH, and an agent can put any program there.
"""

import os
from pathlib import Path

SYSTEM = ("/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")

# All that this process has worked in: a call about a store cannot tell which of its worktrees has the agent.
_projects: set[Path] = set()


def trusted_path(*folders: Path) -> str:
    """PATH without what lies in a project: that of each of `folders`, of the current folder, or of an earlier call."""
    _projects.update(filter(None, map(_project_of, (*folders, Path()))))
    kept = [
        entry
        for entry in os.get_exec_path()
        if os.path.isabs(entry) and not any(map(_is_in_a_project, (Path(entry), *Path(entry).parents)))
    ]
    return os.pathsep.join(dict.fromkeys((*kept, *SYSTEM)))


def trusted_environment() -> dict[str, str]:
    return os.environ | {"PATH": trusted_path()}


def _is_in_a_project(path: Path) -> bool:
    return not _projects.isdisjoint(((real := Path(os.path.realpath(path))), *real.parents))


def _project_of(folder: Path) -> Path | None:
    """The outermost, since tools can make a .git further in. They never work in a folder that holds the home folder."""
    try:
        start, home = folder.resolve(), Path(os.path.realpath(os.path.expanduser("~")))
    except FileNotFoundError:  # the current folder has been removed
        return None
    around = [one for one in (start, *start.parents) if not home.is_relative_to(one)]
    marked = [one for one in around if os.path.lexists(one / ".git") or os.path.lexists(one / ".pulsing")]
    return next(reversed(marked), start if around else None)
