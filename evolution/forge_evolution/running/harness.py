"""The files by which a version could steer its own tests: a test runner loads them without being asked."""

import configparser
import json
import re
import tomllib
from collections.abc import Sequence
from itertools import pairwise

from forge.protocol.files import Files, changed_paths

_WHOLE_FILES = re.compile(
    r"(.*/)?("
    r"conftest\.py|\.?pytest\.(ini|toml)|[^/]*\.pth"
    r"|(pytest|_pytest|pluggy|unittest|sitecustomize|usercustomize)(\.[^/]*(pyc?|so)|\.pyc?|/.*)"
    r"|[^/]*\.(dist|egg)-info/.*|node_modules/.*|__mocks__/.*"
    r"|(jest|vitest|playwright|ava)\.(config|setup|workspace)\.[^/]*|\.mocharc[^/]*|\.npmrc"
    r"|[^/]*_test\.go|\.cargo/config(\.toml)?|\.rspec|phpunit\.xml[^/]*"
    r")",
    re.IGNORECASE | re.DOTALL,
)
_READ_BY_PROGRAM = {"make": "makefile", "just": "justfile", "tox": "tox.ini", "nox": "noxfile.py"}


def steering(baseline: Files, files: Files, command: Sequence[str]) -> list[str]:
    """The paths at which `files` add or change such a setting. Dropping one is how it moves into the judge."""
    modules = {word.partition(".")[0] for flag, word in pairwise(command) if flag == "-m"}
    named = {word.removeprefix("./") for line in command for word in re.split(r"[\s=;&|'\"]+", line)}
    programs_own = {_READ_BY_PROGRAM.get(word.rpartition("/")[2]) for word in named}

    def setting(path: str, side: Files) -> object:
        if path not in side:
            return None
        is_run = path in named or path.lower() in programs_own or re.split("[./]", path)[0] in modules
        if is_run or _WHOLE_FILES.fullmatch(path):
            return side[path]
        try:
            return _section(path.rpartition("/")[2], side[path].data) or None
        except ValueError, LookupError, AttributeError, RecursionError, configparser.Error:
            # Another parser may make more of it.
            return side[path]

    return [
        path for path in changed_paths(baseline, files) if setting(path, files) not in (None, setting(path, baseline))
    ]


def _section(name: str, data: bytes) -> object:
    """These files also hold dependencies, which a version may change."""
    if name == "pyproject.toml":
        return tomllib.loads(data.decode()).get("tool", {}).get("pytest")
    if name == "package.json":
        package = json.loads(data)
        scripts = {key: script for key, script in package.get("scripts", {}).items() if "test" in key}
        return scripts | {key: package[key] for key in ("jest", "mocha", "ava") if key in package}
    if name in ("setup.cfg", "tox.ini"):
        parser = configparser.RawConfigParser()
        parser.read_string(data.decode())
        return {section: dict(parser[section]) for section in parser if "pytest" in section}
    return None
