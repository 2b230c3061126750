"""`forge candidate`"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

import typer

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_diff, show_next, styled, table
from forge.protocol.text import clipped, counted
from forge_evolution import candidates
from forge_evolution.cli.arguments import CandidateId, Target
from forge_evolution.context import Context
from forge_evolution.records import CandidateState, short
from forge_evolution.status import next_step
from forge_evolution.views import wording
lazy from forge_evolution.report import read_report

app = new_app("Freeze a change, and look at frozen ones.")


@app.command()
def create(
    target: Target,
    goal: Annotated[str, typer.Option(metavar="TEXT", help="What the change is for. It goes on record.")],
    revision: Annotated[
        str | None, typer.Option("--from", metavar="REV", help="Take the files of a commit or a workspace revision.")
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="The Session that wrote the change.")] = None,
    turn: Annotated[str | None, typer.Option(metavar="ID", help="Its Turn.")] = None,
    command_id: CommandId = None,
    json: Json = False,
) -> None:
    """Freeze the target's working files, with the suite, policy and provider that will judge them."""
    state = candidates.create_candidate(
        Context(), target, goal, revision=revision, session_id=session, turn_id=turn, command_id=command_id
    )
    if json:
        return emit(state.summary())
    show_created(state)
    return show_next(next_step(state))


@app.command("list")
def list_(
    target: Annotated[str | None, typer.Argument(metavar="TARGET", help="Only this target's.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N.")] = None,
    json: Json = False,
) -> None:
    """List Candidates, newest first."""
    found = [state.summary() for state in islice(candidates.candidates(Context(), target), limit)]
    if json:
        return emit({"candidates": found})
    return show_candidates(found) if found else say("There are no Candidates. `forge status` says what to type.")


@app.command()
def show(candidate: CandidateId = None, json: Json = False) -> None:
    """Show a Candidate: what it is, how it stands, and every evaluation of its content."""
    context = Context()
    state = candidates.candidate(context, candidate)
    frozen = state.candidate
    ledger = context.ledger()
    attempts, parent = ledger.attempts(frozen.content_hash).attempts, candidates.parent(ledger, frozen)
    if json:
        return emit({**state.summary(), "parent_id": parent, "attempts": [attempt.to_json() for attempt in attempts]})
    producer = f"Session {frozen.producer_session_id}, Turn {frozen.producer_turn_id}"
    pins = {"Suite": frozen.evaluation_suite_ref, "Policy": frozen.promotion_policy_ref}
    table(
        [
            ("Candidate", styled(state.id)),
            ("Target", f"{frozen.target_ref} ({frozen.target_kind}, risk level {frozen.risk_level})"),
            ("Goal", frozen.declared_goal),
            ("State", f"{state.stage.state}{f': {state.reason}' if state.reason else ''}"),
            ("Made", f"{frozen.created_at} by {frozen.created_by}"),
            ("Version", f"{short(frozen.content_hash)}, against {short(frozen.baseline_ref)}"),
            ("Parent", f"Candidate {short(parent)}" if parent else "the first version"),
            *([("Written by", producer)] if frozen.producer_session_id else ()),
            ("Changes", ", ".join(frozen.changed_paths)),
            *((label, f"{pin.name}, version {pin.version} ({short(pin.hash)})") for label, pin in pins.items()),
            *([("Proposer", frozen.proposer)] if frozen.proposer else ()),
            *([("Proof", wording.proof(frozen.proof))] if frozen.proof else ()),
            *(("Evaluated", f"{a.at} as {short(a.candidate_id)}: {a.verdict}") for a in attempts),
            *([("Evidence", read_report(ledger, state).reason)] if state.report else ()),
            *(("Approved", f"by {a.subject}, until {a.expires_at}") for a in state.approvals),
        ]
    )
    return show_next(next_step(state))


@app.command()
def diff(candidate: CandidateId = None, json: Json = False) -> None:
    """Show what a Candidate changes in the version that it was made against."""
    context = Context()
    state = candidates.candidate(context, candidate)
    text = candidates.diff(context, state.id)
    if json:
        return emit({"candidate_id": state.id, "changed_paths": state.candidate.changed_paths, "diff": text})
    return show_diff(text)


@app.command()
def archive(candidate: CandidateId = None, command_id: CommandId = None, json: Json = False) -> None:
    """Put a Candidate away. It stays on record."""
    state = candidates.archive(Context(), candidate, command_id=command_id)
    return emit(state.summary()) if json else say(f"Archived Candidate {short(state.id)}.")


def show_created(state: CandidateState) -> None:
    frozen = state.candidate
    changed = counted(len(frozen.changed_paths), "file")
    say(
        "Candidate ",
        styled(short(state.id)),
        f" of '{frozen.target_ref}': {changed} changed, risk level {frozen.risk_level}.",
    )


def show_candidates(summaries: Sequence[Mapping[str, Any]], indent: str = "") -> None:
    rows = [
        (short(c["candidate_id"]), c["target_ref"], c["state"], c["created_at"][:10], clipped(c["declared_goal"], 60))
        for c in summaries
    ]
    table(rows, indent)
