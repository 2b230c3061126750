"""Finding a suite's command, and running it in a sandbox to its end."""

import asyncio
import math
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import covers
from forge.sandbox import Completed, Profile, Sandbox
from forge.workers.worker import Answer, deadline
from forge_evolution.judge import Judge
from forge_evolution.running.runner import MAX_OUTPUT


def located(root: Path, judge: Judge, profile: Profile, python: Path) -> tuple[list[str], Profile]:
    """The runner's command with its program's whole path, and a profile in which that can start."""
    name, *arguments = judge.runner_command
    if name in ("python", "python3"):
        program = python
    elif covers(judge.target.paths, name) or name in judge.runner_files:
        program = profile.cwd / name
    elif found := shutil.which(root / name if "/" in name else name):
        program = Path(found).absolute()
        profile = replace(profile, readable=(*profile.readable, program))
    else:
        message = f"{judge.suite_file}: runner.command starts with '{name}', which is not a program here."
        raise ForgeError(Code.VALIDATION, message, hint="Install it, or correct its name.")
    return [str(program), *arguments], with_path(profile, [python.parent, program.parent])


def with_path(profile: Profile, folders: Collection[Path]) -> Profile:
    path = os.pathsep.join([*map(str, folders), "/usr/local/bin", "/usr/bin", "/bin"])
    return replace(profile, env={"PATH": path, "PYTHONDONTWRITEBYTECODE": "1", **profile.env})


async def execute(
    sandbox: Sandbox,
    argv: Sequence[str],
    profile: Profile,
    given: bytes,
    timeout: float,
    excused: Callable[[], float] = lambda: 0.0,
    max_output: int = MAX_OUTPUT,
) -> Completed | str:
    """Its result, or the limit that it passed. However this ends, nothing that the command started is left."""
    with ThreadPoolExecutor(1) as thread, sandbox.spawn(argv, profile) as process:
        work = thread.submit(process.communicate, given, math.inf, max_output)
        try:
            async with deadline(timeout, excused):
                done = await asyncio.wrap_future(work)
        except TimeoutError:
            return f"timed out after {timeout:g} s"
    return f"it printed over {max_output // 2**20} MB" if done.overflowed else done


def printed(done: Completed | str) -> Answer:
    """Stdout is the output, and any status but 0 a failure."""
    if isinstance(done, str):
        return Answer(error=done)
    if done.returncode:
        return Answer(error=f"exit status {done.returncode}: {done.stderr[-1000:].decode(errors='replace').strip()}")
    return Answer(done.stdout.decode(errors="replace").removesuffix("\n"))
