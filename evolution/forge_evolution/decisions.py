"""Takes each recorded decision again, from its evidence."""

from datetime import datetime
from functools import lru_cache

from forge.protocol.events import Event
from forge_evolution import approvals, guards
from forge_evolution.evolving.allowance import proof_due
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger, SnapshotStore
from forge_evolution.projections import ATTEMPTS, CANDIDATES, PROPOSALS, TARGETS
from forge_evolution.records import Approval, Attempt, Attempts, Candidate, CandidateState, Release
from forge_evolution.report import Report
from forge_evolution.risk import risk_level
from forge_evolution.statistics import Observation, Verdict
from forge_evolution.statistics.comparison import METHOD


class Referee:
    """Raises ValueError for an event that the state before it and the ledger's evidence do not support.

    Without `shelved`, a verdict whose raw results lie outside the ledger is taken as recorded.
    """

    def __init__(self, ledger: Ledger, *, shelved: bool) -> None:
        self._ledger, self._shelved = ledger, shelved
        self._judge = lru_cache(2)(lambda name, key: Judge.thaw(name, ledger.revisions.get(key)))

    def check(self, before: SnapshotStore, event: Event) -> None:
        if event.kind == "candidate.created":
            self._check_proof(before, Candidate.model_validate(event.payload["candidate"]))
        if (state := before.get(CANDIDATES, event.candidate_id) if event.candidate_id else None) is None:
            return
        payload, frozen, now = event.payload, state.candidate, datetime.fromisoformat(event.occurred_at)
        _need(payload.get("target", frozen.target_ref) == frozen.target_ref, "its Candidate is of another target")
        attempts = before.get(ATTEMPTS, frozen.content_hash) or Attempts()
        match event.kind:
            case "evaluation.completed":
                _need(payload["content_hash"] == frozen.content_hash, "it is filed under other content")
                self.check_verdict(frozen, Attempt.model_validate(payload["attempt"]))
            case "candidate.qualified":
                _need(self._report(state).verdict is Verdict.QUALIFIED, "its report is not a pass")
            case "promotion.approved":
                approval = Approval.model_validate(payload["approval"])
                _need(approval.key is None or approvals.is_signed(approval), "its signature is not valid")
            case "candidate.promoted":
                self._check_promotion(before, state, attempts, event, now)
            case "candidate.accepted":
                _need(bool(state.window and guards.has_passed(state.window, now)), "its window has not passed")
            case "candidate.rolled_back" if payload.get("automatic"):
                fired = state.window and any(reading.fired for reading in guards.readings(state.window))
                _need(bool(fired), "no guard has fired")

    def check_verdict(self, frozen: Candidate, attempt: Attempt) -> None:
        artifacts = self._ledger.artifacts
        report = Report.from_bytes(artifacts.get(attempt.report))
        judge = self._judge(frozen.target_ref, frozen.judge_ref)
        question = judge.question(frozen.baseline_ref)
        _need(
            (report.content_hash, report.baseline_ref, report.judge_ref, report.question, attempt.question)
            == (frozen.content_hash, frozen.baseline_ref, frozen.judge_ref, question, question),
            "its report is of something else",
        )
        _need(report.proof == frozen.proof, "its report does not ask for the gain that it had to show")
        _need(attempt.verdict == report.verdict, "its verdict is not its report's")
        _need(attempt.counts != bool(report.environment_differences), "it is miscounted")
        if not self._shelved and any(artifacts.is_shelved(artifact.hash) for artifact in report.results):
            return
        _need(report.method == METHOD, f"this Forge does not know the method {report.method}")
        comparison, _ = judge.comparison(frozen.content_hash, frozen.baseline_ref, full=report.full, proof=frozen.proof)
        trials = {
            (row["case"], row["repeat"]): [
                Observation(row[side]["scores"], row[side]["seconds"], row[side]["cost"])
                for side in ("baseline", "candidate")
            ]
            for row in report.rows(artifacts.get)
        }
        while batch := comparison.next_batch():
            for trial in batch:
                key = judge.table.cases[trial.case].id, trial.repeat
                _need(key in trials, f"its results lack the case '{key[0]}'")
                comparison.record(trial, *trials[key])
        verdict = Verdict.INCONCLUSIVE if report.environment_differences else comparison.decision().verdict
        # A pass may have been withheld for an earlier failure.
        withheld = verdict is Verdict.QUALIFIED and Attempts(attempts=report.earlier_attempts).standing_failure(
            question
        )
        _need(verdict is report.verdict or bool(withheld), f"its results give the verdict '{verdict}'")

    def _check_proof(self, before: SnapshotStore, frozen: Candidate) -> None:
        _need(not frozen.proposer or frozen.proof is not None, "a search found it, and it has no gain to show")
        if frozen.proof:
            due = proof_due(before, self._ledger.revisions, self._judge(frozen.target_ref, frozen.judge_ref))
            _need(due is not None and frozen.proof.alpha <= due.alpha, "other attempts on its cases were not counted")

    def _check_promotion(
        self, before: SnapshotStore, state: CandidateState, attempts: Attempts, event: Event, now: datetime
    ) -> None:
        frozen, release = state.candidate, Release.model_validate(event.payload["release"])
        _need(
            (release.content_hash, release.judge_ref, release.candidate_id, event.payload["from"])
            == (frozen.content_hash, frozen.judge_ref, state.id, frozen.baseline_ref),
            "what it releases is not what was evaluated",
        )
        report, target = self._report(state), before.get(TARGETS, frozen.target_ref)
        if target is None:
            raise ValueError("its target is not registered")
        _need(not attempts.standing_failure(report.question), "the same content had failed")
        judge, recorded = (self._judge(target.name, key) for key in (frozen.judge_ref, target.judge_ref))
        versions = map(self._ledger.revisions.get, (frozen.baseline_ref, frozen.content_hash))
        _need(risk_level(judge.target.kind, *versions) <= frozen.risk_level, "its risk level is understated")
        proposal = before.get(PROPOSALS, frozen.content_hash)
        needed = approvals.requirement(state, target, proposal, report, judge, recorded)
        shortfall = needed.shortfall(state, now)
        _need(not (shortfall and needed.why_not_automatic), f"it had {shortfall}")

    def _report(self, state: CandidateState) -> Report:
        _need(state.report is not None, "it has no report")
        return Report.from_bytes(self._ledger.artifacts.get(state.report or ""))


def _need(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
