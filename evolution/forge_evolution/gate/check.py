"""Evaluates each changed target. Nothing is recorded, and nothing is written to the remote."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id
from forge.protocol.files import Files, content_hash
from forge.store.content import Artifact
from forge.store.repository import Store
from forge.workspace.config import Config
from forge.workspace.sources import Source
from forge_evolution.audit import verify_evidence
from forge_evolution.candidates import create_command, read_target
from forge_evolution.context import Capability, Context
from forge_evolution.diffs import unified
from forge_evolution.gate.change import Change, judge_changes, under_old_name
from forge_evolution.gate.outcome import Finding, Outcome
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger
from forge_evolution.records import Attempts, short
from forge_evolution.remote import Remote
from forge_evolution.running.job import BASELINE, CANDIDATE, InvalidCandidate, Job, Options
lazy from forge_evolution.running.engine import compare


def gate(
    context: Context,
    base: str,
    options: Options | None = None,
    *,
    remote: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    """Checks the working tree against the commit `base`. A target that cannot be judged has the verdict `error`."""
    context.require(Capability.EVALUATE)
    change = Change(context.workspace, base)
    with _Check(context, change, options or Options(), remote, progress) as check:
        names = dict.fromkeys([*change.config.targets, *change.new_config.targets])
        return Outcome(change.commit, {name: check.target(name) for name in names}, check.artifacts.__getitem__)


class _Check(ExitStack):
    def __init__(
        self,
        context: Context,
        change: Change,
        options: Options,
        remote: str | None,
        progress: Callable[[int, int], None],
    ) -> None:
        super().__init__()
        self._context, self._change, self._options = context, change, options
        self._remote, self._progress = remote, progress
        self.artifacts: dict[str, bytes] = {}

    def target(self, name: str) -> Finding:
        change, finding = self._change, Finding()
        try:
            if name in change.config.targets:
                self._compare(name, finding)
            else:
                read_target(
                    change.workspace, change.new_config, Judge(name, change.new_config, change.after), change.after
                )
                finding.conclude("not_evaluated", "It is new, so there is nothing to compare it with yet.")
        except ForgeError as error:
            finding.fail(error)
        return finding

    def _compare(self, name: str, finding: Finding) -> None:
        change = self._change
        heir, (old, new) = change.successor(name), change.versions(name)
        judge, trouble = _attempt(name, change.config, change.before)
        new_judge, new_trouble = _attempt(heir, change.new_config, change.after) if heir else (None, None)
        # Which file is the prompt is part of what an application gets, so the change decides it and is judged on it.
        served = new_judge.released_prompt(new) if new_judge and len(new) > 1 else None
        switched = judge is not None and served not in (None, judge.released_prompt(old))
        if (under_old_name(old, new) != old or switched) and (new or heir):
            if judge is None:
                message = f"The base commit's judge cannot be used. {trouble}"
                raise ForgeError(Code.VALIDATION, message, hint="Repair it in a change of its own.")
            read_target(change.workspace, change.config, judge, lambda _: new)
            self._evaluate(judge, old, new, served, finding)

        if heir is None:
            return finding.mention("This change removes the target, so later edits of its files will not be checked.")
        if heir != name:
            finding.mention(f"It is taken as renamed to '{heir}'. If they are unrelated, make two separate changes.")
        if new_judge is None:
            raise ForgeError(
                Code.VALIDATION, f"This change leaves '{heir}' with a judge that cannot be used. {new_trouble}"
            )
        _note_judge(name, judge_changes(judge, new_judge), finding)
        for key in change.delivery_changes(name, heir):
            finding.mention(f"This change edits the `{key}` URL, which no evaluation checks.")
        return None

    def _evaluate(self, judge: Judge, old: Files, new: Files, served: str | None, finding: Finding) -> None:
        baseline, attempts, released = old, Attempts(), judge.released_prompt(old)
        if (ledger := self._shared) and judge.name in ledger.target_names():
            verify_evidence(ledger, judge.name, content := content_hash(new))
            state, attempts = ledger.target(judge.name), ledger.attempts(content)
            baseline, finding.baseline = ledger.revisions.get(state.active.content_hash), "active"
            released = state.active.prompt
            if baseline != old:
                version = short(state.active.content_hash)
                finding.notes.append(f"It is compared with the active version, {version}, not the base commit's files.")
            if content in state.withdrawn:
                finding.notes.append("This content was rolled back before, so only a person can promote it.")
        finding.diff = unified(baseline, new)
        if new == baseline and served in (None, released):
            return finding.conclude("qualified", "It is the active version.")
        self._change.require_untouched(judge)
        _require_keys(judge)
        job = Job(
            workspace=self._change.workspace,
            sandbox=self._change.config.sandbox,
            judge=judge,
            baseline=baseline,
            candidate=under_old_name(old, new),
            options=self._options,
            run=new_id(),
            started=self._context.clock(),
            keep=self._keep,
            progress=self._progress,
            prompts={BASELINE: released, CANDIDATE: served},
        )

        try:
            finding.report = report = compare(job).after(attempts)
        except InvalidCandidate as error:
            return finding.conclude("rejected", error.message)
        return finding.conclude(report.verdict.value, report.reason)

    @cached_property
    def _shared(self) -> Ledger | None:
        store = Store.create(Path(self.enter_context(tempfile.TemporaryDirectory(prefix="forge-")), "store"))
        remote = Remote(self._change.workspace, store, self._remote or "origin")
        commit = remote.fetch(shallow=True) if self._remote or remote.exists() else None
        return Ledger(Store(store.path), commit) if commit else None

    def _keep(self, data: bytes, media_type: str) -> Artifact:
        artifact = Artifact.of(data, media_type)
        self.artifacts[artifact.hash] = data
        return artifact


def _attempt(name: str, config: Config, source: Source) -> tuple[Judge | None, str | None]:
    """A broken judge matters only if it is needed, so that a change can repair one."""
    try:
        return Judge(name, config, source), None
    except ForgeError as error:
        return None, f"{error.message} {error.hint or ''}".strip()


def _note_judge(name: str, changes: list[str], finding: Finding) -> None:
    finding.judge_changes = changes
    edited = f"The judge was edited ({', '.join(changes[:10])})."
    if changes and finding.verdict not in ("unchanged", "not_evaluated"):
        finding.mention(f"{edited} This verdict is from the base commit's judge, without those edits.")
    elif changes:
        finding.mention(
            f"{edited} Nothing was evaluated, because the target's files are the same. The new judge applies to the "
            f"next change: {create_command(name)}. To evaluate another model or its parameters, put them in a file "
            'of their own and make that a target of kind = "provider".'
        )


def _require_keys(judge: Judge) -> None:
    """Asked first, since saved replies alone must not pass a change that this run could not have checked."""
    for name, provider in judge.providers.items():
        if unset := [variable for variable in provider.variables if not os.environ.get(variable, "").strip()]:
            raise ForgeError(
                Code.PROVIDER_ERROR,
                f"The provider '{name}' needs {unset[0]}, which is not set, so nothing was evaluated.",
                hint="Set it. A fork gets no secrets: review its change, then push that to a branch of your own.",
            )
