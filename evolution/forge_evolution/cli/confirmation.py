"""Asking a person at a terminal before a promotion or an approval."""

import typer

from forge.cli.terminal import is_interactive, say, show_diff, styled
from forge.protocol.errors import Code, ForgeError
from forge_evolution import candidates, promotion
from forge_evolution.context import Context
from forge_evolution.promotion import Review
from forge_evolution.records import short

_MOST_LINES = 200


def confirm(context: Context, candidate: str | None, verb: str) -> Review:
    if not is_interactive():
        raise ForgeError(
            Code.VALIDATION,
            f"Name the Candidate to {verb}: there is no terminal to ask at.",
            hint="See `forge status`.",
        )
    review = promotion.review(context, candidate)
    frozen = review.state.candidate
    say(
        styled(f"Candidate {short(frozen.candidate_id)}"),
        f" of '{frozen.target_ref}': {frozen.declared_goal}",
        err=True,
    )
    show_diff(candidates.diff(context, frozen.candidate_id), err=True)
    show_judge_changes(review)
    say(styled("Qualified. ", "green"), review.report.reason, err=True)
    if not typer.confirm(f"{verb.capitalize()} it?", err=True):
        raise ForgeError(Code.PERMISSION_DENIED, "Nothing was changed.")
    return review


def show_judge_changes(review: Review) -> None:
    if review.judge_changes:
        warning = f"The judge differs from the active version's: {', '.join(review.judge_changes)}"
        say(styled(warning, "yellow"), err=True)
        lines = review.judge_diff.split("\n")
        show_diff("\n".join(lines[:_MOST_LINES]) + "\n" * (len(lines) > _MOST_LINES), err=True)
        if len(lines) > _MOST_LINES:
            say(f"... and {len(lines) - _MOST_LINES:,} more lines", err=True)
