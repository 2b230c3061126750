"""Freezing a change as a Candidate, and putting one away."""

from collections.abc import Iterator
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import new_id, timestamp
from forge.protocol.files import Files, changed_paths
from forge.workspace import git
from forge.workspace.config import Config
from forge.workspace.layout import CANDIDATE_REFS, Workspace
from forge.workspace.sources import Source, commit_files, resolve_commit, working_files
from forge_evolution.context import Capability, Context
from forge_evolution.diffs import unified
from forge_evolution.judge import Judge
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.lifecycle import TRANSITIONS, Stage
from forge_evolution.records import Candidate, CandidateState, Release, short
from forge_evolution.risk import refuse_l3, risk_level
lazy from forge.workspace import revisions


def create_candidate(
    context: Context,
    target: str,
    goal: str,
    *,
    revision: str | None = None,
    session_id: str | None = None,
    turn_id: str | None = None,
    command_id: str | None = None,
) -> CandidateState:
    """Freezes the target's working files, or those in a commit or a workspace revision, with the present judge.

    `session_id` and `turn_id` name the agent that wrote them.
    """
    goal = require_text(goal, "goal")
    workspace = context.workspace
    command = context.command(Capability.CREATE, command_id, target, goal, revision)
    # Before the transaction, because `gc` takes the revisions' lock first and the ledger's second.
    saved, saved_files = _saved_files(workspace, target, revision) if revision else (None, {})
    with context.transaction(command) as transaction:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        config = workspace.config()
        judge = Judge(target, config, working_files(workspace))
        active = transaction.target(target).active
        commit = resolve_commit(workspace.root, revision) if revision and not saved else None
        source = commit_files(workspace.root, commit) if commit else working_files(workspace)
        files = read_target(workspace, config, judge, (lambda _: saved_files) if saved else source)
        authors = _authors(workspace, transaction, active, commit, judge) if commit else ()
        origin = {"source_commit": commit, "source_revision": saved, "authors": authors}
        producer = {"producer_session_id": session_id, "producer_turn_id": turn_id}
        return freeze(transaction, judge, files, goal, **origin, **producer)


def freeze(transaction: Transaction, judge: Judge, files: Files, goal: str, **origin: Any) -> CandidateState:
    """Records files that `read_target` has passed, and commits. `origin` holds a Candidate's optional fields."""
    target, active = judge.name, transaction.target(judge.name).active
    baseline = transaction.revisions.get(active.content_hash)
    if files == baseline:
        raise ForgeError(
            Code.VALIDATION,
            f"The files of '{target}' are the same as its active version.",
            hint=f"Edit {judge.target.paths[0]} first.",
        )
    content = transaction.revisions.put(files)
    candidate = Candidate(
        candidate_id=new_id(),
        target_ref=target,
        target_kind=judge.target.kind,
        baseline_ref=active.content_hash,
        artifact_ref=content,
        content_hash=content,
        judge_ref=transaction.revisions.put(judge.files),
        evaluation_suite_ref=judge.suite_pin,
        promotion_policy_ref=judge.policy_pin,
        risk_level=risk_level(judge.target.kind, baseline, files),
        declared_goal=goal,
        changed_paths=tuple(changed_paths(baseline, files)),
        created_by=transaction.command.actor,
        created_at=timestamp(transaction.now),
        **origin,
    )
    identifier = candidate.candidate_id
    transaction.emit("candidate.created", target, identifier, candidate=candidate.to_json())
    # Read back, so that Prepared means that the store can produce what was frozen.
    tree = transaction.revisions.files_entry(content).oid
    transaction.revisions.get(content)
    transaction.emit("candidate.prepared", target, identifier)
    store = transaction.store
    message = f"Candidate {identifier} of {target}"
    store.swap(CANDIDATE_REFS + identifier, None, store.commit(tree, None, message, transaction.now))
    transaction.commit({"candidate_id": identifier})
    return transaction.candidate(identifier)


def _saved_files(workspace: Workspace, target: str, name: str) -> tuple[str | None, Files]:
    """The workspace revision that `name` means, if it means one, and the target's files in it."""

    history = revisions.Workspace(workspace.root)
    if not (found := history.find(name)):
        return None, {}
    if git.answer(workspace.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"):
        raise ForgeError(
            Code.VALIDATION,
            f"'{name}' names both a commit and a workspace revision.",
            hint=f"Write {found.revision} for the revision, or {name}^0 for the commit.",
        )
    return found.revision, history.files(found, workspace.config().target(target).paths)


def _authors(workspace: Workspace, ledger: Ledger, active: Release, commit: str, judge: Judge) -> tuple[str, ...]:
    """Whoever has changed the target's files since the active version's commit, or else whoever last did."""
    since = ledger.candidate(active.candidate_id).candidate.source_commit if active.candidate_id else None
    for span in ([f"{since}..{commit}"] if since and since.isalnum() else None, ["-1", commit]):
        if span and (found := git.log(workspace.root, "%ae", span, judge.target.paths)):
            return tuple(sorted(set(found.split("\n"))))
    return ()


def archive(context: Context, candidate: str | None = None, *, command_id: str | None = None) -> CandidateState:
    with context.transaction(context.command(Capability.ARCHIVE, command_id, candidate)) as transaction:
        if earlier := transaction.earlier_result():
            return transaction.candidate(earlier["candidate_id"])
        state = transaction.named_or_latest(candidate, TRANSITIONS["candidate.archived"], "archive")
        require_step(state, "candidate.archived", "archived")
        transaction.emit("candidate.archived", state.candidate.target_ref, state.id)
        transaction.commit({"candidate_id": state.id})
        return transaction.candidate(state.id)


def candidates(context: Context, target: str | None = None) -> Iterator[CandidateState]:
    """Newest first."""
    ledger = context.ledger()
    name = ledger.target(target).name if target else None
    return (state for state in ledger.candidates() if name in (None, state.candidate.target_ref))


def candidate(context: Context, candidate: str | None = None) -> CandidateState:
    return context.ledger().named_or_latest(candidate, list(Stage), "show")


def parent(ledger: Ledger, frozen: Candidate) -> str | None:
    """The Candidate that was active when this one was made. None for a target's first version."""
    # Whatever was promoted has an attempt and a window, so the log need not be searched.
    made = (
        ledger.candidate(attempt.candidate_id) for attempt in reversed(ledger.attempts(frozen.baseline_ref).attempts)
    )
    earlier = (one for one in made if one.window and one.window.started_at <= frozen.created_at)
    return next((one.id for one in earlier if one.candidate.target_ref == frozen.target_ref), None)


def diff(context: Context, candidate: str | None = None) -> str:
    """What a Candidate changes in its baseline, as a unified diff."""
    ledger = context.ledger()
    frozen = ledger.named_or_latest(candidate, list(Stage), "show").candidate
    return unified(ledger.revisions.get(frozen.baseline_ref), ledger.revisions.get(frozen.content_hash))


def read_target(workspace: Workspace, config: Config, judge: Judge, source: Source) -> Files:
    files = source(judge.target.paths)
    refuse_l3(workspace.root, config, judge, files)
    if not files:
        raise ForgeError(
            Code.VALIDATION,
            f"The target '{judge.name}' has no files: nothing matches {', '.join(judge.target.paths)}.",
            hint=f"Correct `paths` of targets.{judge.name} in .pulsing/forge.toml. Folders skip what git ignores.",
        )
    judge.admit(files)
    return files


def require_step(state: CandidateState, kind: str, done: str) -> None:
    if state.stage not in TRANSITIONS[kind]:
        raise out_of_turn(state, done)


def out_of_turn(state: CandidateState, done: str) -> ForgeError:
    hints = {
        Stage.PREPARED: f"Evaluate it first: forge eval run {short(state.id)}",
        Stage.EVALUATING: "Wait for its evaluation to finish.",
        Stage.AWAITING_APPROVAL: f"Decide on it: forge promote {short(state.id)}, or forge deny {short(state.id)}",
        Stage.OBSERVING: "It is the active version.",
        Stage.ACCEPTED: "It is the active version.",
    }
    return ForgeError(
        Code.CONFLICT,
        f"Candidate {short(state.id)} is {state.stage.state.replace('_', ' ')}, so it cannot be {done}."
        + (f" {state.reason}" if state.reason and state.stage in (Stage.REJECTED, Stage.DENIED) else ""),
        hint=hints.get(state.stage, f"Make a new one: {create_command(state.candidate.target_ref)}"),
        details={"candidate_id": state.id, "state": state.stage.state},
    )


def require_current_baseline(ledger: Ledger, candidate: Candidate) -> None:
    active = ledger.target(candidate.target_ref).active
    if active.content_hash != candidate.baseline_ref:
        raise ForgeError(
            Code.CONFLICT,
            f"Candidate {short(candidate.candidate_id)} was made against version {short(candidate.baseline_ref)} of "
            f"'{candidate.target_ref}', and the active version is now {short(active.content_hash)}.",
            hint=f"Compare with the new one: {create_command(candidate.target_ref)}",
        )


def require_text(text: str, what: str) -> str:
    if not text.strip() or len(text) > 10_000:
        raise ForgeError(Code.VALIDATION, f"The {what} must be 1 to 10,000 characters.", hint="It goes on record.")
    # Arguments that are not UTF-8 arrive as lone surrogates, which no JSON reader would take back.
    return text.encode(errors="replace").decode()


def create_command(target: str) -> str:
    return f'forge candidate create {target} --goal "what this change is for"'
