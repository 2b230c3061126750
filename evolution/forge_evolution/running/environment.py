"""What an evaluation ran in, how the two sides differed in it, and what could not be had again."""

import platform
from collections.abc import Mapping
from pathlib import Path

import forge
from forge.protocol.canonical import canonical
from forge.protocol.provider import ProviderConfig
from forge.sandbox import process, python_paths
from forge.sandbox.supervisor.server import MAX_PROCESSES
from forge_evolution.judge import Judge
from forge_evolution.report import Environment, Side
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import BASELINE, CANDIDATE, Job
from forge_evolution.running.runner import MAX_OUTPUT
from forge_evolution.running.settings import RunnerSettings

PACKAGES_FORMAT = 1

Packages = dict[str, list[str]]


def installed(bench: Bench, judge: Judge, *, with_runner: bool = True) -> Packages:
    """Read from folder names, since running the user's interpreter outside a sandbox would run their code."""
    runner = judge.suite.runner.python if with_runner else None
    named = {"controller": None, "runner": runner, "scorers": judge.suite.scorer_python}
    named |= {f"provider '{name}'": provider.python for name, provider in judge.providers.items()}
    return {
        role: distributions(bench.interpreter(name) if name else None)
        for role, name in named.items()
        if name or role == "controller"
    }


def describe(job: Job, bench: Bench, packages: Packages) -> Environment:
    runner = job.judge.suite.runner
    return Environment(
        forge=forge.__version__,
        python=platform.python_version(),
        platform=system(),
        packages=job.keep(canonical({"format": PACKAGES_FORMAT, "packages": packages}), "application/json"),
        runner=runner.type,
        sandbox=bench.sandbox.name,
        hosts=job.judge.granted("hosts"),
        variables=job.judge.granted("env"),
        read_only=runner.read_only,
        providers={name: provider.identity() for name, provider in job.providers.items()},
    )


def system() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def limits(runner: RunnerSettings) -> dict[str, float | None]:
    is_tests = runner.type == "tests"
    found: dict[str, float | None] = {
        "seconds_per_run" if is_tests else "seconds_per_case": runner.timeout,
        "memory_mb": runner.memory_mb,
        "processes": MAX_PROCESSES,
        "output_bytes": process.MAX_OUTPUT if is_tests else MAX_OUTPUT,
    }
    return {**found, "calls_per_case": runner.steps} if runner.type == "agent" else found


def differences(job: Job, sides: Mapping[str, Side], before: Packages, after: Packages) -> list[str]:
    found = []
    old, new = sides[BASELINE].models, sides[CANDIDATE].models
    asked = {job.providers[name].model for side in sides for name in job.provider_names(side)}
    if old and new and old != new and len(asked) < 2:
        found.append(f"the baseline was answered by {', '.join(old)} and the Candidate by {', '.join(new)}")
    for role, names in before.items():
        if changed := sorted(set(names) ^ set(after[role])):
            found.append(f"the packages of the {role} changed during the run ({', '.join(changed[:5])})")
    return found


def non_reproducible(job: Job) -> list[str]:
    runner = job.judge.suite.runner
    used = {*job.provider_names(BASELINE), *job.provider_names(CANDIDATE), *job.judge.scoring.providers}
    sampled = dict.fromkeys(
        found.record or name
        for name, found in job.providers.items()
        if name in used and not _as_asked(found, job.providers).deterministic
    )
    holders: dict[str, RunnerSettings | ProviderConfig] = {"runner": runner}
    holders |= {f"provider '{name}'": provider for name, provider in job.judge.providers.items()}
    return [
        *(f"the provider '{name}' samples its replies" for name in sampled),
        *(f"the {who} may reach {host}" for who, holder in holders.items() for host in holder.hosts),
        *(f"the {who} reads the variable {name}" for who, holder in holders.items() for name in holder.env),
        *(f"the runner reads {path}, which is not frozen" for path in runner.read_only),
    ]


def _as_asked(provider: ProviderConfig, providers: Mapping[str, ProviderConfig]) -> ProviderConfig:
    """One that is recording asks its live provider, with its own params on top."""
    live = providers[provider.record] if provider.record else provider
    return live.model_copy(update={"params": live.params | provider.params})


def distributions(python: Path | None) -> list[str]:
    patterns = ("*.dist-info", "*-packages/*.dist-info", "python3*/*-packages/*.dist-info")
    folders = [path for path in python_paths(python) if path.is_dir()]
    environment = [path for path in folders if (path.parents[1] / "pyvenv.cfg").is_file()]
    return sorted(
        {found.stem for path in environment or folders for pattern in patterns for found in path.glob(pattern)}
    )
