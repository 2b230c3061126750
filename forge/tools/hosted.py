"""The tools that only the host can answer: the plan, the context window and questions to the user."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Field, StrictInt, model_validator

from forge.protocol.tools import Capability, ToolResult
from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor

Words = Annotated[str, Field(pattern=r"\S")]


class HostedTool[Parsed](ToolExecutor[Parsed]):
    capability = Capability.SESSION
    confinement = "none"


class Step(Arguments):
    step: str
    status: Literal["pending", "in_progress", "completed"]


class Plan(Arguments):
    plan: list[Step]
    explanation: str | None = None

    @model_validator(mode="after")
    def _one_at_a_time(self) -> Self:
        if sum(step.status == "in_progress" for step in self.plan) > 1:
            raise ValueError("at most one step may be in_progress.")
        return self


class UpdatePlan(HostedTool[Plan]):
    name = "update_plan"
    description = "Replace the plan that the user sees. At most one step may be in_progress."
    arguments = Plan

    def run(self, arguments: Plan, context: ToolCallContext) -> ToolResult:
        context.session.update_plan(arguments.model_dump())
        context.notify("plan_updated", **arguments.model_dump())
        return ToolResult("Plan updated")


class Nothing(Arguments):
    pass


class NewContext(HostedTool[Nothing]):
    name = "new_context"
    description = "Start a fresh context window. Nothing is summarised, so first save what you need in files."
    arguments = Nothing

    def run(self, arguments: Nothing, context: ToolCallContext) -> ToolResult:
        context.session.request_new_context()
        context.notify("new_context")
        return ToolResult("A fresh context window will begin. The history will not be summarised.")


class GetContextRemaining(HostedTool[Nothing]):
    name = "get_context_remaining"
    description = "Report how many tokens are left in the context window, if that is known."
    arguments = Nothing

    def run(self, arguments: Nothing, context: ToolCallContext) -> ToolResult:
        tokens = context.session.tokens_remaining()
        return _as_json({"tokens_remaining": tokens, "status": "unknown" if tokens is None else "ok"})


class Option(Arguments):
    label: Words
    description: str = ""


class Question(Arguments):
    id: Words
    question: Words
    header: str = ""
    options: list[Option] | None = Field(None, min_length=1)
    """The recommended one first."""
    isOther: bool = Field(False, validation_alias=AliasChoices("isOther", "is_other"))
    """Whether an answer outside the options is welcome."""
    isSecret: bool = Field(False, validation_alias=AliasChoices("isSecret", "is_secret"))


class Questions(Arguments):
    questions: list[Question] = Field(min_length=1)
    autoResolutionMs: StrictInt | None = Field(
        None, validation_alias=AliasChoices("autoResolutionMs", "auto_resolution_ms")
    )
    """After this long, 60000 to 240000, each question gets its first option."""

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        if len({question.id for question in self.questions}) < len(self.questions):
            raise ValueError("each question needs an id of its own.")
        return self


class RequestUserInput(HostedTool[Questions]):
    name = "request_user_input"
    description = "Ask the user one to three short questions, and wait for the answers."
    arguments = Questions

    def run(self, arguments: Questions, context: ToolCallContext) -> ToolResult:
        wait = arguments.autoResolutionMs
        wait = None if wait is None else min(max(wait, 60_000), 240_000)
        asked = arguments.model_dump() | {"autoResolutionMs": wait}
        context.notify("user_input_request", **asked)
        try:
            return _as_json(context.ask(lambda: context.session.request_user_input(asked), wait and wait / 1000))
        except TimeoutError:
            if wait is None:
                raise
        firsts = {one.id: {"answers": [one.options[0].label if one.options else ""]} for one in arguments.questions}
        return _as_json({"answers": firsts})


def _as_json(facts: dict[str, Any]) -> ToolResult:
    return ToolResult(json.dumps(facts, ensure_ascii=False), False, facts)
