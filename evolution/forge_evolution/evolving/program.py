"""A user's command as the proposer. It edits the target's files, in a sandbox that adds only the train cases."""

import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files
from forge.providers.gateway import Gateway
from forge.workspace.sources import read_folder
from forge_evolution.evolving.editing import TIMEOUT, TRAIN_FILE, Editor
from forge_evolution.evolving.proposing_model import PROPOSING
from forge_evolution.evolving.search import Search
from forge_evolution.running.commands import execute, printed, with_path

_CASE_FILES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")


class Program(Editor):
    called = "command"

    def __init__(self, command: str, folder: Path) -> None:
        """Paths in `command` start from `folder`."""
        try:
            self._words = words = shlex.split(command)
            first = words[0]
        except ValueError, IndexError:
            raise _mistake("is empty, or has an unclosed quote", 'Write it as --command "python propose.py".') from None
        found = shutil.which(folder / first if "/" in first else first)
        if not (found := sys.executable if first in ("python", "python3") else found):
            raise _mistake(f"starts with '{first}', which is not a program here", "Check its name and its mode.")
        self._program = Path(found).absolute()
        self._python = self._program if self._program.name.startswith("python") else Path(sys.executable)
        self._script = script = (
            (folder / words[1]).resolve() if len(words) > 1 and (folder / words[1]).is_file() else None
        )
        if script and script.suffix.lower() in _CASE_FILES:
            raise _mistake(
                f"names {words[1]}, which may hold cases", f"Have it read the train cases from {TRAIN_FILE}."
            )
        self.name = " ".join(words[: 2 if script else 1])
        """Without its arguments, which may hold a secret."""

    async def edit(self, search: Search, given: Files, calls: int) -> Files:
        async with search.connect() as (bench, models, provider, repeat), Gateway(models, provider, ()) as gateway:
            folder, grant = bench.folder(given), gateway.grant()
            script = [self._script] if self._script else []
            readable = (self._program, *script)
            profile = bench.profile(folder, self._python, readable, grant.env, (gateway.port,))
            profile = with_path(replace(profile, writable=(folder,)), [self._python.parent, self._program.parent])
            argv = [*map(str, readable), *self._words[len(readable) :]]
            grant.begin(side=PROPOSING, repeat=repeat, most_calls=calls)
            answer = printed(await execute(bench.sandbox, argv, profile, b"", TIMEOUT, lambda: grant.waiting))
            grant.end()
            if answer.error:
                hint = (
                    f"It sees only its own script, the target's files and {TRAIN_FILE}. Correct it, and run this again."
                )
                raise ForgeError(Code.WORKER_LOST, f"The proposer `{self.name}` failed: {answer.error}", hint=hint)
            return read_folder(folder, search.paths)


def _mistake(what: str, hint: str) -> ForgeError:
    return ForgeError(Code.VALIDATION, f"--command {what}.", hint=hint)
