"""How much a change could do. It follows from trusted settings and from paths, never from what a Candidate claims."""

import posixpath
import re
from pathlib import Path

import forge
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, changed_paths, covers
from forge.workspace.config import Config, Kind
from forge_evolution.judge import Judge, suite_file
from forge_evolution.records import RiskLevel

_BY_KIND: dict[Kind, RiskLevel] = {
    "prompt": "L0",
    "skill": "L0",
    "workflow": "L0",
    "tool_schema": "L1",
    "provider": "L1",
    "routing": "L1",
    "code": "L2",
}

# Listing what is inert, rather than what runs, makes an unknown kind of file count as code.
_INERT = re.compile(
    r"[^.]+|.*\.(md|mdx|markdown|rst|txt|text|prompt|prompty|j2|jinja2?|njk|hbs|mustache|tmpl|tpl"
    r"|json|jsonl|ya?ml|toml|xml|csv|tsv|png|jpe?g|gif|webp|pdf)",
    re.IGNORECASE,
)
_BUILD_OR_DEPLOYMENT = re.compile(
    r"(.*/)?(\.github/workflows/.*|\.gitlab-ci\.yml|\.ci/.*|(requirements|constraints)[^/]*\.txt|pyproject\.toml"
    r"|package(-lock)?\.json|cargo\.toml|(docker-)?compose[^/]*\.ya?ml|(docker|container|make|gem|pip|proc|just)file)",
    re.IGNORECASE,
)
_INSTALLED = (Path(forge.__file__).resolve().parent, Path(__file__).resolve().parent)


def risk_level(kind: Kind, baseline: Files, files: Files) -> RiskLevel:
    changes = (
        (path, side[path]) for path in changed_paths(baseline, files) for side in (baseline, files) if path in side
    )
    return "L2" if any(_is_code(path, file) for path, file in changes) else _BY_KIND[kind]


def refuse_l3(root: Path, config: Config, judge: Judge, files: Files) -> None:
    """A target may not hold any judge, the configuration or Forge itself."""
    protected = [".pulsing", *(path for provider in config.providers.values() for path in provider.code)]
    for target in config.targets.values():
        protected += [target.suite, suite_file(target.suite), target.policy]
    overlaps = [path for path in judge.files if path in files or covers(judge.target.paths, path)] + [
        path
        for path in files
        if covers(protected, path) or any((root / path).is_relative_to(package) for package in _INSTALLED)
    ]
    if overlaps:
        raise ForgeError(
            Code.PERMISSION_DENIED,
            f"The target '{judge.name}' takes in {overlaps[0]}, which belongs to a judge, the configuration or Forge "
            "itself. Such a change is risk level L3, and is refused.",
            hint=f"Narrow `paths` of targets.{judge.name}, or move that file.",
            details={"risk_level": "L3", "paths": overlaps},
        )


def _is_code(path: str, file: File) -> bool:
    return (
        file.executable
        or file.data.startswith(b"#!")
        or not _INERT.fullmatch(posixpath.basename(path))
        or bool(_BUILD_OR_DEPLOYMENT.fullmatch(path))
    )
