"""Evaluating a Candidate: the ledger's side of it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id, timestamp
from forge.store.content import Artifact, ArtifactStore
from forge.store.tree import Tree
from forge.workspace.config import Config
from forge.workspace.sources import working_files
from forge_evolution import live, recovery
from forge_evolution.candidates import create_command, require_current_baseline, require_step
from forge_evolution.context import Capability, Context
from forge_evolution.judge import Judge
from forge_evolution.ledger import Command, Transaction
from forge_evolution.lifecycle import TRANSITIONS, Stage
from forge_evolution.records import Attempt, Candidate, short
from forge_evolution.report import Report, read_report
from forge_evolution.running.job import BASELINE, InvalidCandidate, Job, Options
from forge_evolution.statistics.decision import Verdict
lazy from forge_evolution.running.engine import compare, sample


def evaluate(
    context: Context,
    candidate: str | None = None,
    options: Options | None = None,
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
    command_id: str | None = None,
) -> Report:
    """Compares a Candidate with the active version, under the judge that it was frozen with."""
    options = options or Options()
    command = context.command(Capability.EVALUATE, command_id, candidate, options.full, options.cache)
    with ExitStack() as held:
        with context.transaction(command) as transaction:
            if earlier := transaction.earlier_result():
                return Report.from_bytes(transaction.artifacts.get(earlier["report"]))
            state = transaction.named_or_latest(candidate, TRANSITIONS["evaluation.started"], "evaluate")
            proposal, revisions = state.candidate, transaction.revisions
            if held.enter_context(recovery.evaluation_lock(context.store, state.id)):
                # Nobody here is evaluating it, so that state came with a teammate's ledger.
                recovery.abandon_evaluation(transaction, state.id, "Another clone took its evaluation over.")
            require_step(transaction.candidate(state.id), "evaluation.started", "evaluated")
            require_current_baseline(transaction, proposal)
            config = context.workspace.config()
            judge = Judge.thaw(proposal.target_ref, revisions.get(proposal.judge_ref))
            _require_granted_access(context, config, judge, proposal)
            # Results wait in a tree of their own, so that the store is not locked while the cases run.
            artifacts = ArtifactStore(Tree(context.store), context.shelf)
            job = Job(
                workspace=context.workspace,
                sandbox=config.sandbox,
                judge=judge,
                baseline=revisions.get(proposal.baseline_ref),
                candidate=revisions.get(proposal.content_hash),
                options=options,
                run=state.unfinished_run or new_id(),
                started=transaction.now,
                keep=artifacts.put_large,
                progress=progress,
                prompts={BASELINE: transaction.target(judge.name).active.prompt},
                proof=proposal.proof,
                watch=held.enter_context(live.Sofar(context.store, state.id, judge)).add,
            )
            transaction.emit("evaluation.started", proposal.target_ref, state.id, run=job.run)
            transaction.commit()
        try:
            report = compare(job)
        except ForgeError as error:
            _record_failure(context, command, proposal, error)
            edited = any(config.providers.get(name) != provider for name, provider in judge.providers.items())
            if error.code is Code.PROVIDER_ERROR and edited:
                error.hint = f"It ran with the settings it was frozen with. For new ones: {create_command(judge.name)}"
            elif (failed := judge.providers.get(error.details.get("provider", ""))) and failed.function:
                error.hint = f"{error.hint} Its code is frozen, so after an edit: {create_command(judge.name)}"
            raise
        with context.transaction(command) as transaction:
            report = _record_verdict(transaction, proposal, report, artifacts)
            recovery.release_evaluation(context.store, state.id)
            return report


def rerun(
    context: Context, frozen: Candidate, options: Options, progress: Callable[[int, int], None]
) -> list[dict[str, float]]:
    """A released Candidate's scores on its suite, from replies that are all new."""

    context.require(Capability.EVALUATE)
    revisions, config = context.ledger().revisions, context.workspace.config()
    judge, files = Judge.thaw(frozen.target_ref, revisions.get(frozen.judge_ref)), revisions.get(frozen.content_hash)
    _require_granted_access(context, config, judge, frozen)
    job = Job(
        workspace=context.workspace,
        sandbox=config.sandbox,
        judge=judge,
        baseline=files,
        candidate=files,
        options=replace(options, cache=False),
        run=new_id(),
        started=context.clock(),
        keep=Artifact.of,
        progress=progress,
    )
    return [scores.values for _, scores in sample(job)[0]]


def report(context: Context, candidate: str | None = None) -> Report:
    """The latest report of a Candidate, or of the latest Candidate that has one."""
    ledger = context.ledger()
    reported = (state for state in ledger.candidates() if state.report)
    state = ledger.candidate(candidate) if candidate is not None else next(reported, None)
    if state is None:
        raise ForgeError(Code.VALIDATION, "No Candidate has been evaluated.", hint="See `forge status`.")
    return read_report(ledger, state)


def _record_verdict(transaction: Transaction, proposal: Candidate, report: Report, artifacts: ArtifactStore) -> Report:
    name, identifier = proposal.target_ref, proposal.candidate_id
    report = report.after(transaction.attempts(proposal.content_hash)).model_copy(update={"candidate_id": identifier})
    for key in report.artifact_hashes():
        transaction.artifacts.adopt(artifacts, key)
    attempt = Attempt(
        candidate_id=identifier,
        report=transaction.artifacts.put(report.to_bytes()).hash,
        question=report.question,
        verdict=report.verdict,
        counts=not report.environment_differences,
        at=timestamp(transaction.now),
    )
    facts = {"attempt": attempt.to_json(), "content_hash": proposal.content_hash}
    transaction.emit("evaluation.completed", name, identifier, **facts)
    kind = "candidate.qualified" if report.verdict is Verdict.QUALIFIED else "candidate.rejected"
    transaction.emit(kind, name, identifier, reason=report.reason)
    transaction.commit({"candidate_id": identifier, "report": attempt.report})
    return report


def _record_failure(context: Context, command: Command, proposal: Candidate, error: ForgeError) -> None:
    """Any other way of ending leaves the lock behind, and the next command records the interruption."""
    with context.transaction(command) as transaction:
        if transaction.candidate(proposal.candidate_id).stage is Stage.EVALUATING:
            kind = "candidate.rejected" if isinstance(error, InvalidCandidate) else "evaluation.failed"
            transaction.emit(kind, proposal.target_ref, proposal.candidate_id, reason=error.message, code=error.code)
            transaction.commit()
        recovery.release_evaluation(context.store, proposal.candidate_id)


def _require_granted_access(context: Context, config: Config, judge: Judge, proposal: Candidate) -> None:
    """A ledger can come from someone else, so a frozen judge gets no secret that this workspace does not give it."""
    keyed = {(provider.key_variable, provider.url) for provider in config.providers.values()}
    extra = [
        f"send {provider.key_variable} to {provider.url}"
        for provider in judge.providers.values()
        if provider.key_variable and (provider.key_variable, provider.url) not in keyed
    ]
    for name, provider in judge.providers.items():
        allowed = config.providers[name].access if name in config.providers else set()
        extra += [f"let the provider '{name}' use {what}" for what in sorted(provider.access - allowed)]
    if asked := judge.suite.access:
        current = Judge(judge.name, config, working_files(context.workspace))
        extra += [f"use {name}" for name in sorted(asked - current.suite.access)]
    if extra:
        raise ForgeError(
            Code.PERMISSION_DENIED,
            f"The judge that Candidate {short(proposal.candidate_id)} was frozen with would {extra[0]}, "
            "and this workspace's does not.",
            hint=f"Be judged afresh: {create_command(judge.name)}",
        )
