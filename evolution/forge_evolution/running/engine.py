"""One evaluation, from two sets of files to a report."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict

from forge.protocol.canonical import digest
from forge.protocol.events import timestamp
from forge.protocol.files import content_hash
from forge.providers import Budget, Models, Usage
from forge.providers.backend import Backend
from forge.workers.background import run_blocking
from forge_evolution.records import Pin
from forge_evolution.report import Cases, Report
from forge_evolution.running import environment
from forge_evolution.running.bench import Bench
from forge_evolution.running.job import BASELINE, CANDIDATE, SIDES, InvalidCandidate, Job, broken_baseline
from forge_evolution.running.journal import Journal, kept_seconds
from forge_evolution.running.prompt import PromptRunner
from forge_evolution.running.runner import Output, Runner
from forge_evolution.running.trials import Marker, Results, Trials
from forge_evolution.scorers import Scores
from forge_evolution.statistics import Observation, Trial, Verdict
lazy from forge.cluster.node import Node
lazy from forge.providers.gateway import Gateway
lazy from forge.providers.streaming import StreamingServer
lazy from forge.workers.provider import PythonProvider
lazy from forge_evolution.cluster.crew import Crew
lazy from forge_evolution.running.agent import AgentRunner
lazy from forge_evolution.running.harness import steering
lazy from forge_evolution.running.programs import ProgramRunner
lazy from forge_evolution.running.routes import RoutedRunner
lazy from forge_evolution.running.session_agent import SessionAgent
lazy from forge_evolution.running.trusted_tests import TrustedTests


def compare(job: Job) -> Report:
    """Raises ForgeError when there is no verdict."""
    return run_blocking(_compare(job))


def sample(job: Job) -> tuple[list[tuple[Output, Scores]], Usage]:
    """The Candidate's result on each case in order, with no baseline and no verdict."""
    return run_blocking(_sample(job))


async def _compare(job: Job) -> Report:
    start = time.monotonic()
    judge, options = job.judge, job.options
    cases, settings = judge.table.cases, judge.suite.runner
    content, baseline = content_hash(job.candidate), content_hash(job.baseline)
    comparison, seed = judge.comparison(content, baseline, full=options.full, proof=job.proof)
    budget, journal = _budget(job), Journal(job)

    def record(trial: Trial, results: Results) -> None:
        pairs = map(results.__getitem__, SIDES)
        comparison.record(trial, *(Observation(scores.values, kept_seconds(out), out.cost) for out, scores in pairs))
        journal.add(cases[trial.case], trial.repeat, results)

    async with AsyncExitStack() as stack:
        bench = stack.enter_context(Bench(job.workspace, job.sandbox, settings))
        crew = Crew(job, stack.enter_context(Node(options.cluster))) if options.cluster else None
        models = await stack.enter_async_context(_models(job, bench, budget, crew.backends if crew else {}))
        packages, batches = environment.installed(bench, judge, with_runner=not crew), iter(comparison.next_batch, [])
        if crew:
            _refuse_steering(job)
            await crew.run(bench, models, Marker(job, bench, models, len(SIDES), record), batches)
        else:
            runners = await open_runners(job, SIDES, bench, models, stack)
            await Trials(job, bench, models, runners, record).run(batches)

    old = journal.tallies[BASELINE]
    if (baseline_broken := old.crashes == old.trials) and not options.allow_broken_baseline:
        raise broken_baseline(f"It failed on every case, such as {old.first_crash}")
    decision = comparison.decision()
    on_nodes, of_nodes = (crew.packages, crew.record()) if crew else ({}, {})
    sides = {name: tally.side() for name, tally in journal.tallies.items()}
    differences = environment.differences(
        job, sides, packages, environment.installed(bench, judge, with_runner=not crew)
    )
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
        question=judge.question(baseline),
        suite=judge.suite_pin,
        dataset=Pin(
            name=judge.cases_file, version=judge.suite.version, hash=digest(judge.files[judge.cases_file].data)
        ),
        policy=judge.policy_pin,
        thresholds=judge.policy.model_dump(mode="json"),
        proof=job.proof,
        method=decision.method,
        seed=seed,
        full=options.full,
        stopped_early=decision.stopped_early,
        cases=Cases(total=len(cases), run=decision.cases_run, **changed),
        metric=decision.metric,
        metrics=decision.metrics,
        slices=decision.slices,
        checks=decision.checks,
        results=journal.flush(),
        started_at=timestamp(job.started),
        seconds=round(time.monotonic() - start, 3),
        model_calls=models.usage.calls,
        usage=asdict(models.usage),
        limits={
            **environment.limits(settings),
            "calls": budget.calls,
            "dollars": budget.dollars,
        },
        environment=environment.describe(job, bench, packages | on_nodes).model_copy(update=of_nodes),
        sides=sides,
        environment_differences=differences,
        non_reproducible=environment.non_reproducible(job),
        baseline_broken=baseline_broken,
    )


async def _sample(job: Job) -> tuple[list[tuple[Output, Scores]], Usage]:
    found: dict[Trial, Results] = {}
    async with AsyncExitStack() as stack:
        bench, models = await stack.enter_async_context(open_models(job))
        runners = await open_runners(job, [CANDIDATE], bench, models, stack)
        trials = Trials(job, bench, models, runners, found.__setitem__)
        await trials.run([[Trial(case, 0) for case in range(len(job.judge.table.cases))]])
    return [found[trial][CANDIDATE] for trial in sorted(found)], models.usage


@asynccontextmanager
async def open_models(job: Job) -> AsyncIterator[tuple[Bench, Models]]:
    async with AsyncExitStack() as stack:
        bench = stack.enter_context(Bench(job.workspace, job.sandbox, job.judge.suite.runner))
        yield bench, await stack.enter_async_context(_models(job, bench, _budget(job), {}))


def _budget(job: Job) -> Budget:
    usual, options = job.judge.suite.budget, job.options
    return Budget(
        usual.calls if options.max_calls is None else options.max_calls,
        usual.dollars if options.max_cost is None else options.max_cost,
        options.charge,
    )


def _models(job: Job, bench: Bench, budget: Budget, on_nodes: Mapping[str, Backend]) -> Models:
    keys = {provider.key_variable for provider in job.providers.values()}
    backends: dict[str, Backend] = {
        name: PythonProvider(name, provider, job.provider_files(name), bench.sandbox, bench.root, bench.private, keys)
        for name, provider in job.providers.items()
        if provider.function
    }
    if job.judge.suite.runner.type != "prompt":
        # A program may leave a call behind while the evaluation goes on, and only this client can hang up on one.
        backends |= {
            name: StreamingServer(name, p) for name, p in job.providers.items() if p.url and name not in on_nodes
        }
    return Models(
        job.providers,
        root=job.workspace.root,
        recordings=job.judge.recordings,
        cache_dir=job.workspace.cache_path,
        run=job.run,
        reuse=job.options.cache,
        budget=budget,
        backends={**backends, **on_nodes},
    )


def _refuse_steering(job: Job) -> None:
    judge = job.judge
    if judge.suite.runner.type == "tests" and (steered := steering(job.baseline, job.candidate, judge.runner_command)):
        raise InvalidCandidate(
            f"It changes {steered[0]}, which decides how the tests run. That belongs to the judge: "
            "keep it out of the target's paths, and name it in runner.tests."
        )


async def open_runners(
    job: Job, sides: Sequence[str], bench: Bench, models: Models, stack: AsyncExitStack
) -> dict[str, Runner]:
    judge, settings = job.judge, job.judge.suite.runner
    if settings.type == "tests":
        _refuse_steering(job)
        return {side: TrustedTests(bench, judge, job.files(side)) for side in sides}
    gateways: dict[str | None, Gateway] = {}

    async def runner(side: str, provider: str | None) -> Runner:
        if settings.type == "prompt":
            return PromptRunner(bench, job, models, side, provider or "")
        if provider not in gateways:
            gateways[provider] = await stack.enter_async_context(Gateway(models, provider, settings.hosts))
        files, gateway = job.files(side), gateways[provider]
        if judge.assignments:
            own = SessionAgent(bench, judge, files, models, provider or "") if settings.is_session else None
            return AgentRunner(bench, judge, judge.assignments, files, gateway, side, own)
        return ProgramRunner(bench, judge, files, gateway, side, job.providers.get(provider or ""))

    runners: dict[str, Runner] = {}
    for side in sides:
        names = job.provider_names(side)
        if routing := judge.routing(job.files(side)):
            runners[side] = RoutedRunner(routing, {name: await runner(side, name) for name in names})
        else:
            runners[side] = await runner(side, names[0] if names else None)
    return runners
