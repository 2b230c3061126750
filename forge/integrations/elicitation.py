"""Approvals and questions as MCP forms. Each is also whole in the form's `_meta`, in the versions that have one."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.types import ElicitRequestFormParams, ElicitResult

from forge.protocol.errors import Code, ForgeError
from forge.protocol.text import visible
from forge.protocol.tools import Approval, ApprovalRequest, Decision
from forge.tools.session import ToolSession

APPROVAL = "forge/approval"
QUESTIONS = "forge/questions"

type Elicit = Callable[[ElicitRequestFormParams], Awaitable[ElicitResult | None]]
"""Gives None if the client cannot show a form."""


class ElicitingSession(ToolSession):
    """Asks the client of one call. What outlasts a call is kept by the runtime's own session."""

    name = "mcp"

    def __init__(self, keeper: ToolSession, elicit: Elicit) -> None:
        self._keeper, self._elicit = keeper, elicit

    def update_plan(self, arguments: dict[str, Any]) -> None:
        self._keeper.update_plan(arguments)

    def request_new_context(self) -> None:
        self._keeper.request_new_context()

    def tokens_remaining(self) -> int | None:
        return self._keeper.tokens_remaining()

    def record_approval(self, approval: Approval) -> None:
        self._keeper.record_approval(approval)

    async def request_approval(self, request: ApprovalRequest) -> Decision | None:
        choices = {Decision.DENIED: "No", Decision.APPROVED: "Yes, once"}
        choices[Decision.FOR_SESSION] = "Yes, and whenever this same call is repeated"
        if request.proposed_prefix:
            choices[Decision.FOR_PREFIX] = f"Yes, and every command that starts with {_quoted(request.proposed_prefix)}"
        choices[Decision.ABORT] = "No, and stop"
        field = {"type": "string", "title": "Allow?", "enum": list(choices), "enumNames": list(choices.values())}
        reply = await self._elicit(_form(_explained(request), {"decision": field}, {APPROVAL: request.to_json()}))
        if reply is None or reply.action == "cancel":
            return None
        chosen = (reply.content or {}).get("decision") if reply.action == "accept" else None
        return next((decision for decision in choices if decision == chosen), Decision.DENIED)

    async def request_user_input(self, arguments: dict[str, Any]) -> dict[str, Any]:
        questions = {question["id"]: question for question in arguments["questions"]}
        if any(question.get("isSecret") for question in questions.values()):
            raise _unanswered("MCP does not allow a form to ask for a secret.")
        fields = {name: _field(question) for name, question in questions.items()}
        reply = await self._elicit(_form("The agent asks:", fields, {QUESTIONS: arguments}))
        if reply is None or reply.action == "cancel":
            raise _unanswered("This host has no way to ask the user, or the question was dismissed.")
        if reply.action == "decline":
            raise _unanswered("The user chose not to answer.")
        given = reply.content or {}
        return {"answers": {name: {"answers": _texts(given.get(name))} for name in questions}}


def _form(message: str, fields: dict[str, Any], meta: Any) -> ElicitRequestFormParams:
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return ElicitRequestFormParams(message=message, requested_schema=schema, _meta=meta)


def _explained(request: ApprovalRequest) -> str:
    """One line for each fact, so that no argument can pass for a line of Forge's."""
    lines = [
        f"Allow this call of {request.tool}?",
        f"Reason: {request.reason}",
        f"Scope: {request.capability} {_quoted(request.scope)}",
        f"Arguments: {_quoted(request.arguments)}",
    ]
    if request.justification:
        lines.append(f"The model says: {_quoted(request.justification)}")
    return "\n".join(map(visible, lines))


def _field(question: dict[str, Any]) -> dict[str, Any]:
    options = question.get("options") or []
    notes = [": ".join(filter(None, (option["label"], option.get("description")))) for option in options]
    field: dict[str, Any] = {"type": "string", "title": visible(question["question"])}
    if notes:
        field["description"] = visible("; ".join(notes))
    if options and not question.get("isOther"):
        labels = [option["label"] for option in options]
        field |= {"enum": labels, "enumNames": list(map(visible, labels))}
    return field


def _texts(answer: object) -> list[str]:
    return answer if isinstance(answer, list) else [] if answer is None else [str(answer)]


def _quoted(value: object) -> str:
    return visible(json.dumps(value, ensure_ascii=False))


def _unanswered(why: str) -> ForgeError:
    return ForgeError(Code.PERMISSION_DENIED, why, hint="Go on without this tool.", origin="tool")
