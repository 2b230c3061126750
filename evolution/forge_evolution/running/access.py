"""What a suite lets its program use beyond the version's own files."""

import os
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


def declared_access(bench: Bench, judge: Judge, files: Files) -> Access:
    def refuse(what: str, cure: str) -> ForgeError:
        return ForgeError(Code.VALIDATION, f"{judge.suite_file}: runner.{what}.", hint=cure)

    settings = judge.suite.runner
    keys = {name for provider in judge.providers.values() for name in provider.variables}
    variables = granted(settings.env, keys, f"{judge.suite_file}: runner.env", "Remove it. The gateway needs no key.")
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
