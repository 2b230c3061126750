"""`forge approve`"""

from forge.cli.shell import CommandId, Json, new_app
from forge.cli.terminal import emit, say, show_next
from forge_evolution import promotion
from forge_evolution.cli.arguments import CandidateId, Key
from forge_evolution.cli.confirmation import confirm, show_judge_changes
from forge_evolution.context import Context
from forge_evolution.records import short
from forge_evolution.status import next_step

app = new_app()


@app.command()
def approve(candidate: CandidateId = None, key: Key = None, command_id: CommandId = None, json: Json = False) -> None:
    """Approve a qualified Candidate. The approval holds for this report, policy and baseline, until it expires."""
    context = Context()
    if candidate is None:
        named = confirm(context, None, "approve").state.id
        state = promotion.approve(context, named, key=key, source="terminal", command_id=command_id)
    else:
        state = promotion.approve(
            context, candidate, key=key, source="flag", shown=show_judge_changes, command_id=command_id
        )
    if json:
        return emit(state.summary())
    approval = state.approvals[-1]
    say(f"{approval.subject} approved Candidate {short(state.id)}, until {approval.expires_at}.")
    return show_next(next_step(state))
