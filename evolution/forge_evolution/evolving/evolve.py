"""One run of `forge evolve`: search, freeze the result, prove it, and promote it where the policy allows."""

from collections.abc import Callable
from dataclasses import dataclass

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash
from forge.protocol.records import Record
from forge.protocol.text import counted
from forge.providers.reply import failure
from forge.store.content import Artifact
from forge.workspace.sources import working_files
from forge_evolution import candidates, evaluation, promotion, sharing
from forge_evolution.context import Capability, Context
from forge_evolution.evolving.allowance import proof_due, require_attempt
from forge_evolution.evolving.budget import least_calls_per_case, search_calls
from forge_evolution.evolving.checkpoint import Saved, Tally, checkpoint
from forge_evolution.evolving.proposing_model import ProposingModel
from forge_evolution.evolving.reflection import Gepa
from forge_evolution.evolving.search import Gain, OutOfCalls, Proposer, Search, is_out_of_calls
from forge_evolution.evolving.train import Train
from forge_evolution.judge import Judge
from forge_evolution.ledger import Transaction
from forge_evolution.lifecycle import OPEN, Stage
from forge_evolution.projections import RECEIPTS, receipt_key
from forge_evolution.records import CandidateState, short
from forge_evolution.report import Report, read_report
from forge_evolution.running.job import Job, Options
from forge_evolution.statistics import Verdict
from forge_evolution.statistics.spending import MOST_ATTEMPTS
from forge_evolution.switching import Switch


@dataclass(frozen=True)
class Plan:
    max_calls: int
    """For the search and the proof together, over every interruption."""
    proposer: Proposer | None = None
    """By default, GEPA."""
    provider: str | None = None
    """The model that the proposer asks. By default, the suite's."""
    proof_calls: int | None = None
    """Kept back from the search. By default, what both versions take on every gate case."""
    seed: int | None = None
    goal: str | None = None
    promote: bool = True
    full: bool = False
    """Whether the proof runs every case."""


class Evolved(Record):
    target: str
    proposer: str
    candidate_id: str | None = None
    """None if the search found nothing worth an attempt."""
    verdict: Verdict
    reason: str
    model_calls: int
    attempts_left: int
    train: Gain | None = None
    report: Report | None = None
    promotion: Switch | None = None
    why_not_promoted: str | None = None
    """Of a Candidate that qualified."""


def evolve(
    context: Context,
    target: str,
    plan: Plan,
    *,
    say: Callable[[str], None] = lambda note: None,
    progress: Callable[[str, int, int], None] = lambda phase, calls, most: None,
) -> Evolved:
    """Running it again after an interruption resumes it. It never approves."""
    context.require(Capability.CREATE)
    context.require(Capability.EVALUATE)
    sharing.refresh(context)
    run = _Run(context, target, plan, say, progress)
    with checkpoint(context.store, target) as kept:
        saved = kept.saved if kept.saved and kept.saved.question == run.question else None
        state = saved and run.candidate_of(saved)
        if state and not (state.stage in OPEN or (state.stage is Stage.REJECTED and state.report)):
            saved = state = None
        if saved and kept.tally.calls:
            say(f"Resuming, with {counted(kept.tally.calls, 'model call')} spent.")
        gain = None
        if not (saved and state):
            proof = require_attempt(context.ledger(), run.gate)
            saved = saved or kept.start(run.question, proof.attempt if plan.seed is None else plan.seed)
            try:
                files, gain = run.search(saved, kept.tally)
            except ForgeError as error:
                # Resuming would only replay the replies that were of no use.
                if error.details.get("resumable") is False:
                    kept.finish()
                raise
            if reason := run.why_not_worth_proving(files):
                kept.finish()
                return run.result(kept.tally, Verdict.INCONCLUSIVE, f"{reason} No attempt was spent.", train=gain)
            state = run.freeze(saved, files)
        report = run.prove(state, kept.tally)
        switch, obstacle = run.promote(state.id) if report.verdict is Verdict.QUALIFIED else (None, None)
        kept.finish()
        facts = {"candidate_id": state.id, "report": report, "promotion": switch, "why_not_promoted": obstacle}
        return run.result(kept.tally, report.verdict, report.reason, train=gain, **facts)


class _Run:
    def __init__(
        self,
        context: Context,
        target: str,
        plan: Plan,
        say: Callable[[str], None],
        progress: Callable[[str, int, int], None],
    ) -> None:
        self._context, self._plan, self._say, self._progress = context, plan, say, progress
        self._config, source = context.workspace.config(), working_files(context.workspace)
        self.gate = gate = Judge(target, self._config, source)
        self._train = Train(gate)
        self._goal = plan.goal and candidates.require_text(plan.goal, "goal")
        self._proposer = plan.proposer or Gepa()
        self._producer: dict[str, str] = {}
        self._model = ProposingModel(self._config, source, gate, plan.provider)
        ledger = context.ledger()
        self._baseline_ref = ledger.target(target).active.content_hash
        self._baseline = ledger.revisions.get(self._baseline_ref)
        self.question = digest_of([gate.hash, self._baseline_ref, self._proposer.name, plan.seed])
        if source(gate.target.paths) != self._baseline:
            say("The working files have unreleased edits. The search starts from the active version.")

    def search(self, saved: Saved, tally: Tally) -> tuple[Files, Gain | None]:
        context, train = self._context, self._train
        if train.left_out:
            shared = counted(len(train.left_out), "train case")
            self._say(f"Left out: {shared} that the gate has too, such as {train.left_out[0]}.")
        job = Job(
            workspace=context.workspace,
            sandbox=self._config.sandbox,
            judge=train.judge,
            baseline=self._baseline,
            candidate=self._baseline,
            options=self._options("Searching", tally, self._search_calls(least_calls_per_case(train.judge))),
            run=saved.run,
            started=context.clock(),
            keep=Artifact.of,
            progress=lambda done, total: None,
        )
        search = Search(train, job, self._model, tally, saved.seed, self._say)
        try:
            search.probe()
        except OutOfCalls:
            raise failure(
                "The budget did not cover the first train cases.", "Raise --max-calls.", budget="calls"
            ) from None
        search.most_calls = self._search_calls(search.calls_per_case)
        kept = self._plan.max_calls - search.most_calls
        self._say(
            f"Searching with {self._proposer.name} on {counted(len(train.examples), 'train case')}: at most "
            f"{counted(search.most_calls, 'call')}, with {kept:,} kept for the proof."
        )
        best = self._baseline
        try:
            for files in self._proposer.propose(search):
                if flaw := search.flaw(files):
                    self._say(f"A proposal was dropped. {flaw}")
                else:
                    best = files
        except OutOfCalls:
            self._say("The search has used its calls.")
        self._producer = search.producers.get(content_hash(best), {})
        return best, None if best == self._baseline else search.gain(best)

    def why_not_worth_proving(self, files: Files) -> str | None:
        if files == self._baseline:
            return "The search found nothing that beats the active version on the train cases."
        attempts = self._context.ledger().attempts(content_hash(files))
        if failed := attempts.standing_failure(self.gate.question(self._baseline_ref)):
            return f"What the search found was {failed.verdict} before, as Candidate {short(failed.candidate_id)}."
        return None

    def candidate_of(self, saved: Saved) -> CandidateState | None:
        ledger = self._context.ledger()
        receipt = ledger.snapshots.get(RECEIPTS, receipt_key(saved.run))
        return ledger.candidate(receipt.result["candidate_id"]) if receipt else None

    def freeze(self, saved: Saved, files: Files) -> CandidateState:
        """Spends the attempt. In a team that happens on the shared ledger, or two clones could take the same share."""
        context, gate, name = self._context, self.gate, self._proposer.name
        files = candidates.read_target(context.workspace, self._config, gate, lambda _: files)
        goal = self._goal or f"Improve {self._train.metric}, as found by {name}"

        def act(transaction: Transaction) -> CandidateState:
            if transaction.target(gate.name).active.content_hash != self._baseline_ref:
                message = f"The active version of '{gate.name}' changed during the search."
                raise ForgeError(Code.CONFLICT, message, hint="Run it again to search from the new one.")
            return candidates.freeze(
                transaction,
                gate,
                files,
                goal,
                proposer=name,
                proof=require_attempt(transaction, gate),
                **self._producer,
            )

        command = context.command(Capability.CREATE, saved.run, "evolve")
        return sharing.decide(context, command, act)

    def prove(self, state: CandidateState, tally: Tally) -> Report:
        if state.stage not in (Stage.PREPARED, Stage.EVALUATING):
            return read_report(self._context.ledger(), state)
        cases = counted(len(self.gate.table.cases), "case")
        self._say(f"Proving Candidate {short(state.id)} on {cases} that the search never saw.")
        options = self._options("Proving", tally, max(0, self._plan.max_calls - tally.calls))
        try:
            return evaluation.evaluate(self._context, state.id, options)
        except ForgeError as error:
            if is_out_of_calls(error):
                error.message = f"The budget of {counted(self._plan.max_calls, 'model call')} ran out during the proof."
                error.hint = "Run it again with a higher --max-calls. It goes on from here, as the same attempt."
            error.details |= {"candidate_id": state.id, "model_calls": tally.calls}
            raise

    def promote(self, candidate: str) -> tuple[Switch | None, str | None]:
        context = self._context
        if not self._plan.promote:
            return None, "it was not asked for"
        if Capability.PROMOTE not in context.capabilities:
            return None, f"the caller lacks the capability '{Capability.PROMOTE}'"
        if obstacle := promotion.review(context, candidate).requirement.why_not_automatic:
            return None, obstacle
        return promotion.promote(context, candidate, source="evolve"), None

    def result(self, tally: Tally, verdict: Verdict, reason: str, **facts: object) -> Evolved:
        ledger = self._context.ledger()
        due = proof_due(ledger.snapshots, ledger.revisions, self.gate)
        facts |= {"target": self.gate.name, "proposer": self._proposer.name, "verdict": verdict, "reason": reason}
        left = MOST_ATTEMPTS + 1 - due.attempt if due else 0
        return Evolved.model_validate({**facts, "model_calls": tally.calls, "attempts_left": left})

    def _options(self, phase: str, tally: Tally, most: int) -> Options:
        def charge(calls: int) -> None:
            tally.add(calls)
            self._progress(phase, tally.calls, self._plan.max_calls)

        return Options(full=self._plan.full, max_calls=most, charge=charge)

    def _search_calls(self, per_case: int) -> int:
        return search_calls(self.gate, self._plan.max_calls, self._plan.proof_calls, per_case)
