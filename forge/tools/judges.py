"""The files that judge a workspace's targets: suites, policies, answers, scorers and providers, wherever they lie."""

import os
from collections.abc import Iterator
from glob import iglob
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from forge.protocol.files import is_confined
from forge.workspace.config import Config
from forge.workspace.settings import parse_toml


class _Runner(BaseModel):
    model_config = ConfigDict(defer_build=True)

    tests: tuple[str, ...] = ()


class _Suite(BaseModel):
    """Only the keys that name answers and scoring. The rest is for the controller, which may not be installed."""

    model_config = ConfigDict(defer_build=True)

    cases: str = ""
    train: str = ""
    scorer_files: tuple[str, ...] = ()
    scorer_python: str | None = None
    scorers: tuple[dict[str, Any], ...] = ()
    runner: _Runner = Field(default_factory=_Runner)


def judging(root: Path, config: Config) -> Iterator[Path]:
    for target in config.targets.values():
        yield from (root / target.suite, root / target.policy)
        name = target.suite if target.suite.endswith(".toml") else f"{target.suite}/suite.toml"
        if (file := root / name).is_file():
            suite = parse_toml(_Suite, file.read_bytes(), name)
            code = [str(scorer.get("function", "")).rpartition(":")[0] for scorer in suite.scorers]
            for pattern in filter(None, (suite.cases, suite.train, *suite.scorer_files, *code, *suite.runner.tests)):
                # The controller looks in the suite's folder first.
                yield from _found(root, os.path.join(os.path.dirname(name), pattern)) or _found(root, pattern)
            yield from _interpreter(root, suite.scorer_python)
    for provider in config.providers.values():
        for pattern in filter(None, (provider.recording, *provider.code)):
            yield from _found(root, pattern) or [root / pattern]
        yield from _interpreter(root, provider.python)


def _found(root: Path, pattern: str) -> list[Path]:
    if not is_confined(pattern := os.path.normpath(pattern)):
        return []
    if os.path.lexists(root / pattern):
        return [root / pattern]
    return [root / path for path in iglob(pattern, root_dir=root, recursive=True, include_hidden=True)]


def _interpreter(root: Path, named: str | None) -> Iterator[Path]:
    """With its environment and its installation, since any .pth file in them runs when it starts."""
    if not named:
        return
    program = root / os.path.expanduser(named)
    for path in (program, program.resolve()):
        prefix = path.parent.parent
        is_python = os.path.exists(prefix / "pyvenv.cfg") or any(prefix.glob("lib*/python3*/os.py"))
        # One that holds the workspace, such as /usr for /usr/src/app, must not freeze it.
        yield prefix if is_python and not root.is_relative_to(prefix.resolve()) else path
