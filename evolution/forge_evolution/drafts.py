"""Checks a generated target whole, and only then writes and registers it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File, Files, select
from forge.protocol.provider import ProviderConfig
from forge.protocol.records import Record
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.layout import Workspace
from forge.workspace.restore import follow
from forge.workspace.settings import parse_toml, validate
from forge.workspace.sources import read_folder
from forge_evolution.candidates import read_target
from forge_evolution.context import Context
from forge_evolution.judge import Judge
from forge_evolution.ledger import Command
from forge_evolution.running.bench import Bench
from forge_evolution.running.prompt import renderer
from forge_evolution.targets import lay_out, register, template
lazy from forge.workers.background import run_blocking


@dataclass(frozen=True)
class Draft:
    name: str
    paths: list[str]
    suite: dict[str, Any]
    """Without its runner."""
    policy: str
    provider: Mapping[str, Any] | None
    """None stands for the workspace's default."""
    files: Files
    notes: list[str]
    other_providers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


class Added(Record):
    target: str
    content_hash: str
    paths: list[str]
    cases: int
    rule: str
    margin: float
    written: list[str]
    notes: list[str]
    """What was chosen on the user's behalf, and why."""


def name_after(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem).strip("-_")[:64] or "prompt"


def earlier_addition(context: Context, command: Command) -> Added | None:
    if not context.workspace.store_path.exists():
        return None
    with context.transaction(command) as transaction:
        earlier = transaction.earlier_result()
    return Added.model_validate(earlier) if earlier else None


def config_file(workspace: Workspace) -> Files:
    """The workspace's config, or the one that it would start with."""
    return template("forge.toml") | dict(read_folder(workspace.root, [CONFIG_FILE]))


def install(context: Context, command: Command, draft: Draft) -> Added:
    workspace, name = context.workspace, draft.name
    old = config_file(workspace)
    before = parse_toml(Config, old[CONFIG_FILE].data, CONFIG_FILE)
    if name in before.targets:
        hint = "Give this one another name with --name. If it is not registered yet, run `forge init`."
        raise ForgeError(Code.VALIDATION, f"{CONFIG_FILE} already has a target '{name}'.", hint=hint)
    provider_name, providers = _choose_provider(before, draft)
    suite, policy = f"suites/{name}", f".pulsing/policies/{name}.toml"
    tables: dict[str, Any] = {
        "targets": {name: {"kind": "prompt", "paths": draft.paths, "suite": suite, "policy": policy}}
    }
    if providers := {**providers, **draft.other_providers}:
        tables["providers"] = providers
    validate(Config, tables, "The options")
    settings = old[CONFIG_FILE].data.rstrip() + b"\n\n" + tomli_w.dumps(tables).encode()
    config = parse_toml(Config, settings, CONFIG_FILE)
    runner = {"type": "prompt", "provider": provider_name}
    files = {
        **draft.files,
        f"{suite}/suite.toml": File(_suite_text({**draft.suite, "runner": runner}).encode()),
        policy: File(draft.policy.encode()),
    }
    for path, file in read_folder(workspace.root, list(files)).items():
        if file != files.get(path):
            raise ForgeError(Code.VALIDATION, f"{path} exists already.", hint="Choose another name with --name.")

    def source(patterns: Sequence[str]) -> Files:
        return {**read_folder(workspace.root, patterns), **select(files, patterns)}

    judge = Judge(name, config, source)
    run_blocking(_rehearse(workspace, config, judge, read_target(workspace, config, judge, source)))

    written = lay_out(workspace, files | template("forge.toml", ".gitignore"))
    with context.transaction(command) as transaction:
        if follow(workspace.root, old, {CONFIG_FILE: old[CONFIG_FILE]._replace(data=settings)}).kept:
            raise ForgeError(Code.CONFLICT, f"{CONFIG_FILE} changed while this ran.", hint="Run it again.")
        known = name in transaction.target_names()
        added = Added(
            target=name,
            content_hash=transaction.target(name).active.content_hash
            if known
            else register(workspace, config, transaction, name),
            paths=draft.paths,
            cases=len(judge.table.cases),
            rule=judge.policy.rule,
            margin=judge.policy.margin,
            written=sorted({*written, CONFIG_FILE}),
            notes=draft.notes,
        )
        transaction.commit(added.to_json())
        return added


def _choose_provider(config: Config, draft: Draft) -> tuple[str, dict[str, Mapping[str, Any]]]:
    """The provider's name, and its table if it is new."""
    if draft.provider is None:
        if "default" not in config.providers:
            raise ForgeError(
                Code.VALIDATION,
                "This workspace has no default model yet.",
                hint="Name one: --model gpt-4o-mini, or --model NAME --base-url URL, or --model NAME --api anthropic.",
            )
        return "default", {}
    wanted = validate(ProviderConfig, draft.provider, "The model")
    if same := next((name for name, provider in config.providers.items() if provider == wanted), None):
        return same, {}
    name = draft.name if "default" in config.providers else "default"
    return name, {name: draft.provider}


def _suite_text(suite: Mapping[str, Any]) -> str:
    """tomli_w would put a short scorer on one line, in a form that a second [[scorers]] table cannot follow."""
    plain = {key: value for key, value in suite.items() if key != "scorers"}
    return tomli_w.dumps(plain) + "".join(
        f"\n[[scorers]]\n{tomli_w.dumps(table)}" for table in suite.get("scorers", ())
    )


async def _rehearse(workspace: Workspace, config: Config, judge: Judge, files: Files) -> None:
    """A first version that cannot be rendered would leave nothing to compare with."""
    cases = judge.case_shapes()
    with Bench(workspace, config.sandbox, judge.suite.runner) as bench:
        answers = await renderer(bench, judge, files).call([[judge.inputs(case)] for case in cases])
    for case, answer in zip(cases, answers, strict=True):
        if answer.error:
            raise ForgeError(Code.VALIDATION, judge.explain(answer.error, case))
