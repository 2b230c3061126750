"""The host's side of a tool call. Tools show nothing themselves: they ask through these hooks."""

from collections.abc import Awaitable, Callable
from typing import Any

from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Approval, ApprovalRequest, Decision

type Reply[Value] = Value | Awaitable[Value]


class ToolSession:
    """Override what your host supports. The two `request_` hooks that wait for a person may be coroutines."""

    name = "host"
    """Recorded as the source of each decision."""

    def update_plan(self, arguments: dict[str, Any]) -> None:
        raise _unsupported("keeps no plan")

    def request_new_context(self) -> None:
        raise _unsupported("cannot start a new context")

    def tokens_remaining(self) -> int | None:
        return None

    def request_user_input(self, arguments: dict[str, Any]) -> Reply[dict[str, Any]]:
        raise _unsupported("has no way to ask the user")

    def request_approval(self, request: ApprovalRequest) -> Reply[Decision | str | None]:
        """None means that there is nobody to ask, and the call is refused."""
        return None

    def record_approval(self, approval: Approval) -> None:
        """Called before the decision takes effect. If it raises, the call does not go ahead."""

    def tool_starting(self) -> None:
        """Called after any approval and before the tool acts, at least once. If it raises, the tool does not act."""


class NullToolSession(ToolSession):
    """Shell and files only."""


class LocalToolSession(ToolSession):
    """Keeps the plan and the decisions in memory, and passes questions to callbacks."""

    def __init__(
        self,
        *,
        user_input: Callable[[dict[str, Any]], Reply[dict[str, Any]]] | None = None,
        approve: Callable[[ApprovalRequest], Reply[Decision | str | None]] | None = None,
        tokens: int | None = None,
    ) -> None:
        self.plan: list[dict[str, str]] = []
        self.new_context_requested = False
        self.approvals: list[Approval] = []
        self.tokens = tokens
        self._user_input, self._approve = user_input, approve

    def update_plan(self, arguments: dict[str, Any]) -> None:
        self.plan = arguments["plan"]

    def request_new_context(self) -> None:
        self.new_context_requested = True

    def tokens_remaining(self) -> int | None:
        return self.tokens

    def request_user_input(self, arguments: dict[str, Any]) -> Reply[dict[str, Any]]:
        return (self._user_input or super().request_user_input)(arguments)

    def request_approval(self, request: ApprovalRequest) -> Reply[Decision | str | None]:
        return (self._approve or super().request_approval)(request)

    def record_approval(self, approval: Approval) -> None:
        self.approvals.append(approval)


def _unsupported(what: str) -> ForgeError:
    return ForgeError(Code.PERMISSION_DENIED, f"This host {what}.", hint="Go on without this tool.", origin="tool")
