"""Approvals: asking the host, recording its answer, and remembering it no more widely than it was given."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from forge.protocol.canonical import digest_of
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import timestamp
from forge.protocol.tools import Approval, ApprovalRequest, Decision
from forge.tools.executor import Need, ToolCallContext
from forge.workspace.config import CONFIG_FILE

LIFETIME = timedelta(hours=8)


class Gate:
    def __init__(self, now: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.now = now
        self.standing: list[Approval] = []
        """A host that stores approvals may put them back here."""

    def require(self, need: Need, arguments: dict[str, Any], context: ToolCallContext) -> None:
        if context.boundary.settings.approvals == "never":
            raise _refused(need, f'{CONFIG_FILE} has approvals = "never"')
        request = ApprovalRequest(
            **context.caller._asdict(),
            **vars(need),
            tool=context.tool,
            arguments=arguments,
            argument_digest=digest_of(arguments),
        )
        now = timestamp(self.now())
        if earlier := next((one for one in self.standing if covers(one, request, now)), None):
            source = f"{earlier.source}, at {earlier.decided_at}"
            context.session.record_approval(decided(request, Decision.APPROVED, source, self.now()))
            return
        answer = context.ask(lambda: context.session.request_approval(request))
        if answer is None:
            raise _refused(need, "there is nobody to ask")
        approval = decided(request, Decision(answer), context.session.name, self.now())
        context.session.record_approval(approval)
        if not approval.decision.grants:
            raise _refused(need, "the user said no", abort=approval.decision is Decision.ABORT)
        if approval.expires_at > approval.decided_at:
            self.standing.append(approval)


def decided(request: ApprovalRequest, decision: Decision, source: str, now: datetime) -> Approval:
    lasting = decision is Decision.FOR_SESSION or (decision is Decision.FOR_PREFIX and request.proposed_prefix)
    expiry = timestamp(now + LIFETIME if lasting else now)
    return Approval(**dict(request), decision=decision, source=source, decided_at=timestamp(now), expires_at=expiry)


def covers(approval: Approval, request: ApprovalRequest, now: str) -> bool:
    same = ("subject", "session_id", "capability", "scope")
    if now >= approval.expires_at or any(getattr(approval, key) != getattr(request, key) for key in same):
        return False
    if approval.decision is Decision.FOR_PREFIX and (prefix := approval.proposed_prefix):
        return bool(request.commands) and all(command[: len(prefix)] == prefix for command in request.commands)
    return (approval.tool, approval.argument_digest) == (request.tool, request.argument_digest)


def _refused(need: Need, why: str, *, abort: bool = False) -> ForgeError:
    return ForgeError(
        Code.PERMISSION_DENIED,
        f"This call needs approval ({need.reason}), and {why}. Nothing was run.",
        origin="tool",
        details={"abort": True} if abort else None,
    )
