"""What a suite lets its program use beyond the version's own files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.workers.confinement import granted
from forge_evolution.judge import Judge
from forge_evolution.running.bench import Bench


@dataclass(frozen=True)
class Access:
    variables: dict[str, str]
    readable: tuple[Path, ...]

    def link(self, folder: Path, root: Path) -> None:
        """A program finds node_modules and the like where they lie in the workspace."""
        for path in self.readable:
            link = folder / path.relative_to(root) if path.is_relative_to(root) else None
            if (
                link
                and not any(way.is_symlink() or way.is_file() for way in (link, *link.parents))
                and not link.exists()
            ):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)


def runner_variables(judge: Judge, environ: Mapping[str, str]) -> dict[str, str]:
    keys = {name for provider in judge.providers.values() for name in provider.variables}
    place, instead = f"{judge.suite_file}: runner.env", "Remove it. The gateway needs no key."
    return granted(judge.suite.runner.env, keys, place, instead, environ)


def declared_access(bench: Bench, judge: Judge, files: Files) -> Access:
    def refuse(what: str, cure: str) -> ForgeError:
        return ForgeError(Code.VALIDATION, f"{judge.suite_file}: runner.{what}.", hint=cure)

    settings = judge.suite.runner
    variables = runner_variables(judge, bench.environ)
    readable = tuple(Path(os.path.normpath(bench.root / Path(path).expanduser())) for path in settings.read_only)
    guarded = [*bench.private, *(bench.root / path for path in (*judge.files, *files))]
    for spelling, path in zip(settings.read_only, readable, strict=True):
        if not path.exists():
            raise refuse(f"read_only names {spelling}, which does not exist", "Create it, or remove it from the list.")
        real = path.resolve()
        # A folder above the workspace is harmless: the workspace stays hidden inside it.
        holds = real.is_relative_to(bench.root) and any(place.is_relative_to(real) for place in guarded)
        if holds or any(real.is_relative_to(place) for place in bench.private):
            raise refuse(
                f"read_only names {spelling}, which holds part of the target, its judge or the store",
                "Name a narrower path. List code that should be frozen with the suite under runner.files.",
            )
    return Access(variables, readable)
