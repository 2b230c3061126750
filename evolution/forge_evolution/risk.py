"""How much a change could do. It follows from trusted settings and from paths, never from what a Candidate claims."""

import glob
import posixpath
import re
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, changed_paths, covers
from forge.tools.protection import forge_itself
from forge.workspace.config import Config, Kind
from forge.workspace.settings import parse_toml
from forge.workspace.sources import Source
from forge_evolution.judge import Judge, places, suite_file
from forge_evolution.records import RiskLevel
from forge_evolution.suite import Suite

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
    r"(.*/)?(\.(github/(workflows|actions)|ci|circleci|gitlab|devcontainer)/.*|\.gitlab-ci\.yml"
    r"|(requirements|constraints)[^/]*\.txt|(pyproject|pylock[^/]*|cargo|fly|netlify|wrangler)\.toml|pom\.xml"
    r"|(package(-lock)?|composer|deno|vercel)\.json"
    r"|((docker-)?compose[^/]*|pnpm-lock|environment|chart|kustomization|serverless)\.ya?ml"
    r"|(docker|container|make|gem|pip|proc|just|jenkins)file"
    # An agent starts the commands that these name.
    r"|\.?(mcp|lsp)\.json|hooks\.json|\.claude-plugin/[^/]*\.json|\.(claude|codex|cursor|gemini)/(settings[^/]*\.json|config\.toml))",
    re.IGNORECASE,
)
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---(.*?)\n---", re.DOTALL)
_GRANTS_COMMANDS = re.compile(rb"\b(hooks|allowed-tools|mcpServers|permissionMode)\W*:")
# A copy that is not installed here may be the one that judges in CI, or the next to be installed.
_CONTROLLER = re.compile(r"(.*/)?(forge_evolution/.*|(\.github/workflows|\.gitlab)/forge(-[^/]*)?\.yml)", re.IGNORECASE)


def risk_level(kind: Kind, baseline: Files, files: Files) -> RiskLevel:
    changes = (
        (path, side[path]) for path in changed_paths(baseline, files) for side in (baseline, files) if path in side
    )
    return "L2" if any(_is_code(path, file) for path, file in changes) else _BY_KIND[kind]


def refuse_l3(root: Path, config: Config, judge: Judge, files: Files) -> None:
    """A target may not hold any judge, the configuration or Forge itself."""
    protected = ["**/.pulsing"]
    for provider in config.providers.values():
        protected += [*provider.code, *filter(None, [provider.recording])]
    for name, target in config.targets.items():
        protected += [target.suite, suite_file(target.suite), target.policy]
        protected += _evidence(suite_file(target.suite), judge.source) if name != judge.name else []
    for path in map(Path.resolve, forge_itself(root)):
        if root in path.parents:
            protected.append(glob.escape(str(path.relative_to(root))))
        elif root.is_relative_to(path) and (path / "__init__.py").exists():
            protected.append("**")
    overlaps = [path for path in judge.files if path in files or covers(judge.target.paths, path)]
    overlaps += [path for path in files if covers(protected, path) or _CONTROLLER.fullmatch(path)]
    if overlaps:
        raise ForgeError(
            Code.PERMISSION_DENIED,
            f"The target '{judge.name}' takes in {overlaps[0]}, which belongs to a judge, the configuration or Forge "
            "itself. Such a change is risk level L3, and is refused.",
            hint=f"Narrow `paths` of targets.{judge.name}, or move that file.",
            details={"risk_level": "L3", "paths": list(dict.fromkeys(overlaps))},
        )


def _evidence(file: str, source: Source) -> list[str]:
    """Another target's cases, scorers and tests, which may lie outside its suite's folder."""
    try:
        suite = parse_toml(Suite, source([file])[file].data, file)
    except ForgeError, KeyError:
        # It judges nothing until it is repaired, and must not stop other targets meanwhile.
        return []
    functions = [spec.rpartition(":")[0] for scorer in suite.scorers for spec in scorer.functions]
    named = filter(None, [suite.cases, suite.train, *suite.scorer_files, *functions, *suite.runner.tests])
    found = (next((place for place in places(file, path) if source([place])), None) for path in named)
    return list(filter(None, found))


def _is_code(path: str, file: File) -> bool:
    front = _FRONT_MATTER.match(file.data)
    return (
        file.executable
        or file.data.startswith(b"#!")
        or not _INERT.fullmatch(posixpath.basename(path))
        or bool(_BUILD_OR_DEPLOYMENT.fullmatch(path))
        or bool(front and _GRANTS_COMMANDS.search(front[1]))
    )
