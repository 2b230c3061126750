"""One tool call of a Turn, with each step on the disk before the next is taken."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import Event
from forge.protocol.session_state import Pending, TurnStatus
from forge.protocol.tools import Approval, ApprovalRequest, Caller, Decision, Notification, ToolResult
from forge.session.decisions import NOT_RUN, UNKNOWN, Fact, described
from forge.session.journal import Journal
from forge.session.streams import Stream
from forge.tools.runtime import LocalToolRuntime
from forge.tools.session import ToolSession

MOST_LIVE = 2**18
_STOPPED = "The call was stopped. Whatever it had done by then remains."


class Answer(NamedTuple):
    """A person's reply to what a Turn was waiting for."""

    to: Pending
    value: Any
    """A Decision, or the answers by question, with the secret ones."""


class Call(ToolSession):
    """The tool calls these hooks from its own thread, and all that they do happens on the Turn's event loop."""

    def __init__(
        self,
        journal: Journal,
        record: Callable[[str, dict[str, Any]], Event],
        before: Callable[[], Awaitable[dict[str, Any]]],
        context_window: int | None,
        early: Answer | None = None,
    ) -> None:
        """`before` runs ahead of the tool, and adds to `tool.started`. `early` came while the Session had no owner."""
        now = journal.now
        assert now.turn and now.turn.call
        self._journal, self._record, self._before, self._window = journal, record, before, context_window
        self._call = now.turn.call
        self._caller = Caller("agent", now.session.session_id, now.turn.turn_id, self._call.call_id)
        self._loop = asyncio.get_running_loop()
        self._early = early
        self._waiting: asyncio.Future[Any] | None = None
        self._is_decided = early is not None and early.to.kind == "approval"
        self._live = Stream(journal.redactor, self._emit, MOST_LIVE)
        self.has_started = self._call.started

    def answer(self, answer: Answer) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(answer.value)

    async def make(self, runtime: LocalToolRuntime, arguments: str) -> ToolResult:
        """If it is cancelled, it raises only when the tool has stopped."""
        if self._early and isinstance(decision := self._early.value, Decision) and not decision.grants:
            # Whatever the policy has become, which might not ask again.
            message = "This call needs approval, and the user said no. Nothing was run."
            return ToolResult.of(ForgeError(Code.PERMISSION_DENIED, message, origin="tool"))
        runtime.gate.standing = list(self._journal.now.session.approvals)
        return await runtime.acall_tool(self._call.tool, arguments, sink=self._hear, caller=self._caller, session=self)

    def ended(self, result: ToolResult | None, *, can_be_stopped: bool = True) -> Fact:
        """None stands for a call that was cut short."""
        now, output = self._journal.now, self._live.close()
        assert now.turn
        if result is None:
            is_unknown = self.has_started and not can_be_stopped
            content = UNKNOWN if is_unknown else _STOPPED if self.has_started else NOT_RUN
            failure = ForgeError(Code.CANCELLED, content, origin="tool")
            kind, outcome, result = "tool.cancelled", "unknown" if is_unknown else "cancelled", ToolResult.of(failure)
        elif result.code:
            kind, outcome = "tool.failed", "unknown" if result.code is Code.WORKER_LOST else "failed"
        else:
            kind, outcome = "tool.completed", "completed"
        facts = dict(result.structured or {})
        error = None
        if result.code:
            error = described(ForgeError.from_json({"message": result.content} | facts.pop("error")), now)
        # These two repeat the content and the images.
        structured = {name: value for name, value in facts.items() if name not in ("output", "content_items")}
        optional = {"structured": structured, "images": list(result.images), "output": output, "error": error}
        payload = {"call_id": self._call.call_id, "tool": self._call.tool, "outcome": outcome}
        payload |= {"content": result.content, "is_error": result.is_error}  # type: ignore[dict-item]
        return Fact(kind, payload | {name: value for name, value in optional.items() if value})

    def tool_starting(self) -> None:
        self._on_loop(self._start())

    def update_plan(self, arguments: dict[str, Any]) -> None:
        self._on_loop(self._note("turn.plan_updated", arguments))

    def request_new_context(self) -> None:
        self._on_loop(self._note("turn.new_context_requested", {}))

    def tokens_remaining(self) -> int | None:
        return self._on_loop(self._tokens_remaining())

    def record_approval(self, approval: Approval) -> None:
        # A person's own decision was recorded by the command that brought it.
        if not self._is_decided:
            self._on_loop(self._note("tool.approval_resolved", {"request_id": None, "approval": approval.to_json()}))
        self._is_decided = False

    async def request_approval(self, request: ApprovalRequest) -> Decision:
        decision: Decision = await self._ask("tool.approval_required", request.to_json())
        self._is_decided = True
        return decision

    async def request_user_input(self, arguments: dict[str, Any]) -> dict[str, Any]:
        answers = await self._ask("turn.input_requested", arguments)
        return {"answers": {name: {"answers": given} for name, given in answers.items()}}

    async def _ask(self, kind: str, request: dict[str, Any]) -> Any:
        early, self._early = self._early, None
        # The workspace may have changed meanwhile, so an answer counts only for the very same request.
        if early and early.to.request == self._journal.redactor.value(request):
            return early.value
        self._waiting = self._loop.create_future()
        await self._note(kind, {"call_id": self._call.call_id, "request": request})
        value = await self._waiting
        await self._journal.flush()
        return value

    async def _start(self) -> None:
        self._require_running()
        if not self.has_started:
            more = await self._before()
            await self._note("tool.started", {"call_id": self._call.call_id, "tool": self._call.tool, **more})
            self.has_started = True

    async def _note(self, kind: str, payload: dict[str, Any]) -> None:
        self._require_running()
        if kind == "turn.new_context_requested" and (turn := self._journal.now.turn):
            payload = {"from_seq": turn.started_seq}
        self._record(kind, payload)
        await self._journal.flush()

    async def _tokens_remaining(self) -> int | None:
        return self._window and max(0, self._window - self._journal.now.session.context_tokens)

    def _require_running(self) -> None:
        turn = self._journal.now.turn
        if not (turn and turn.status is TurnStatus.RUNNING and turn.call and turn.call.call_id == self._call.call_id):
            raise ForgeError(Code.CANCELLED, "The call was cancelled.", origin="tool")

    def _on_loop[Value](self, work: Coroutine[Any, Any, Value]) -> Value:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _hear(self, notification: Notification) -> None:
        if notification.kind == "exec_output_delta":
            self._live.add(notification.payload["chunk"])

    def _emit(self, text: str) -> None:
        self._journal.record_delta("tool.output_delta", {"call_id": self._call.call_id, "text": text})
