"""One evaluation, from two sets of files to a report."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import asdict

from forge.protocol.canonical import digest, digest_of
from forge.protocol.events import timestamp
from forge.protocol.files import content_hash
from forge.providers import Budget, Models
from forge_evolution.records import Pin
from forge_evolution.report import Cases, Report
from forge_evolution.running import environment
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import BASELINE, CANDIDATE, Job
from forge_evolution.running.prompt import PromptRunner
from forge_evolution.running.runner import Runner
from forge_evolution.running.trials import Trials
from forge_evolution.statistics import Comparison, Trait, Verdict


def compare(job: Job) -> Report:
    """Raises ForgeError when there is no verdict."""
    return asyncio.run(_compare(job))


async def _compare(job: Job) -> Report:
    start = time.monotonic()
    judge, options = job.judge, job.options
    cases, settings = judge.table.cases, judge.suite.runner
    content, baseline = content_hash(job.candidate), content_hash(job.baseline)
    question = judge.question(baseline)
    # The same question gets the same order, so that a rerun finds its replies saved and cannot shop for an order.
    seed = int(digest_of([content, question])[:12], 16)
    traits = [Trait(judge.slice_of(case), case.must_pass) for case in cases]
    comparison = Comparison(judge.policy, traits, judge.scoring.graded, seed=seed, full=options.full)
    budget = Budget(
        judge.suite.budget.calls if options.max_calls is None else options.max_calls,
        judge.suite.budget.dollars if options.max_cost is None else options.max_cost,
    )
    async with AsyncExitStack() as stack:
        models = await stack.enter_async_context(_models(job, budget))
        bench = stack.enter_context(Bench(job.workspace, job.sandbox, settings))
        packages = environment.installed(bench, judge)
        trials = Trials(job, bench, models, await _runners(job, bench, models, stack), comparison)
        await trials.run()

    decision = comparison.decision()
    sides = {name: tally.side() for name, tally in trials.journal.tallies.items()}
    differences = environment.differences(sides, packages, environment.installed(bench, judge))
    unfair = f"The two sides did not run alike: {'; '.join(differences)}. Run it again with --no-cache."
    changed = {
        kind: [cases[case].id for case in getattr(decision, kind)]
        for kind in ("fixed", "broken", "flaky", "failed_must_pass")
    }
    return Report(
        verdict=Verdict.INCONCLUSIVE if differences else decision.verdict,
        reason=unfair if differences else decision.reason,
        more_cases=None if differences else decision.more_cases,
        target=judge.name,
        content_hash=content,
        baseline_ref=baseline,
        judge_ref=judge.hash,
        question=question,
        suite=judge.suite_pin,
        dataset=Pin(
            name=judge.cases_file, version=judge.suite.version, hash=digest(judge.files[judge.cases_file].data)
        ),
        policy=judge.policy_pin,
        thresholds=judge.policy.model_dump(mode="json"),
        method=decision.method,
        seed=seed,
        stopped_early=decision.stopped_early,
        cases=Cases(total=len(cases), run=decision.cases_run, **changed),
        metric=decision.metric,
        metrics=decision.metrics,
        slices=decision.slices,
        checks=decision.checks,
        results=trials.journal.flush(),
        started_at=timestamp(job.started),
        seconds=round(time.monotonic() - start, 3),
        model_calls=models.usage.calls,
        usage=asdict(models.usage),
        limits={"seconds_per_case": settings.timeout, "memory_mb": settings.memory_mb, **asdict(budget)},
        environment=environment.describe(job, bench, packages),
        sides=sides,
        environment_differences=differences,
        non_reproducible=environment.non_reproducible(judge),
        baseline_broken=trials.baseline_broken,
    )


def _models(job: Job, budget: Budget) -> Models:
    return Models(
        job.judge.providers,
        root=job.workspace.root,
        recordings=job.judge.recordings,
        cache_dir=job.workspace.cache_path,
        run=job.run,
        reuse=job.options.cache,
        budget=budget,
    )


async def _runners(job: Job, bench: Bench, models: Models, stack: AsyncExitStack) -> dict[str, Runner]:
    judge, settings = job.judge, job.judge.suite.runner
    versions = {BASELINE: job.baseline, CANDIDATE: job.candidate}
    if settings.type == "prompt":
        return {side: PromptRunner(bench, judge, files, models, side) for side, files in versions.items()}
    from forge.providers.gateway import Gateway
    from forge_evolution.running.programs import ProgramRunner

    gateway = await stack.enter_async_context(Gateway(models, settings.provider_name, settings.hosts))
    return {side: ProgramRunner(bench, judge, files, gateway, side) for side, files in versions.items()}
