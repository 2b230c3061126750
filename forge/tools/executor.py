"""What a tool is, and what it is given for one call."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from inspect import isawaitable
from threading import Event, Thread
from time import time
from typing import Any, Literal
lazy import asyncio
lazy import logging
lazy from concurrent.futures import Future

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.json_schema import GenerateJsonSchema

from forge.protocol.conversation import ToolSchema
from forge.protocol.tools import Caller, Capability, Notification, ToolResult
from forge.sandbox import Sandbox
from forge.tools.boundary import Boundary
from forge.tools.cancellation import Cancellation
from forge.tools.session import Reply, ToolSession
from forge.workspace.settings import validate

type Sink = Callable[[Notification], object]


class Arguments(BaseModel):
    """Written by a model. An unknown key is an error, so no invented argument can seem to have been obeyed."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        # Models in a strict mode must send every key, and send null for those that they do not mean.
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


@dataclass(frozen=True)
class Need:
    """What a call asks of a person. The gate adds who asks and with which arguments."""

    capability: str
    reason: str
    scope: tuple[str, ...] = ()
    justification: str | None = None
    commands: tuple[tuple[str, ...], ...] = ()
    proposed_prefix: tuple[str, ...] | None = None


@dataclass(slots=True)
class ToolCallContext:
    tool: str
    caller: Caller
    boundary: Boundary
    sandbox: Callable[[], Sandbox]
    """Chosen on first use, so that the file tools work on a machine that has none."""
    session: ToolSession
    cancellation: Cancellation
    approve: Callable[[Need | None], None]
    """Returns once the need, if any, is granted and the host knows that the tool starts. Raises if it may not."""
    sink: Sink | None = None
    loop: asyncio.AbstractEventLoop | None = None

    @property
    def cwd(self) -> str:
        return self.boundary.root

    def notify(self, kind: Any, **payload: Any) -> None:
        if self.sink:
            try:
                self.sink(Notification(kind, payload, self.tool, time()))
            except Exception:
                logging.getLogger("forge").exception("A notification sink failed.")

    def ask[Value](self, hook: Callable[[], Reply[Value]], timeout: float | None = None) -> Value:
        """Calls a hook that waits for a person, in such a way that a cancellation or `timeout` ends the wait."""
        answer: Future[Value] = Future()
        pending: list[Future[Value]] = []
        settled = Event()

        async def awaited(reply: Awaitable[Value]) -> Value:
            return await reply

        def call() -> None:
            try:
                if not isawaitable(reply := hook()):
                    answer.set_result(reply)
                elif self.loop is None:
                    answer.set_result(asyncio.run(awaited(reply)))
                else:
                    pending.append(asyncio.run_coroutine_threadsafe(awaited(reply), self.loop))
                    if settled.is_set():
                        pending[0].cancel()
                    answer.set_result(pending[0].result())
            except BaseException as error:
                answer.set_exception(error)
            settled.set()

        Thread(target=call, daemon=True).start()
        with self.cancellation.calling(settled.set):
            settled.wait(timeout)
        settled.set()
        answered = answer.done()
        for future in pending:
            future.cancel()
        self.cancellation.check()
        if not answered:
            raise TimeoutError
        return answer.result()


class ToolExecutor[Parsed](ABC):
    """One tool. Its calls may overlap, each on a thread of its own."""

    name: str
    description: str
    capability: Capability
    confinement: Literal["boundary", "sandbox", "none"]
    """`boundary`: it checks each path with the boundary. `sandbox`: it acts in one. `none`: neither binds it."""
    arguments: type[Parsed]
    """An `Arguments` model, unless `schema` and `parse` are overridden."""
    asks_for_itself = False
    """Whether `run` decides what needs approval. It must then call `context.approve`, with None if nothing does."""

    @abstractmethod
    def run(self, arguments: Parsed, context: ToolCallContext) -> ToolResult:
        """May raise ForgeError or OSError, which become an error result."""

    def schema(self) -> ToolSchema:
        assert issubclass(self.arguments, BaseModel)
        parameters = json.loads(_schema_text(self.arguments))
        return ToolSchema(name=self.name, description=self.description, parameters=parameters)

    def parse(self, arguments: dict[str, Any]) -> Parsed:
        assert issubclass(self.arguments, BaseModel)
        return validate(self.arguments, arguments, self.name)

    def stop(self) -> None:  # noqa: B027
        """Ends whatever earlier calls left running. The tool may be called again."""


@cache
def _schema_text(arguments: type[BaseModel]) -> str:
    """An agent asks at every step. As text, so that no caller can change another's copy."""
    return json.dumps(arguments.model_json_schema(schema_generator=_PlainSchema))


class _PlainSchema(GenerateJsonSchema):
    """Without titles, references and unions with null, which cost tokens and trip small models' grammars."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def generate(self, schema: Any, mode: Any = "validation") -> Any:
        whole = super().generate(schema, mode)
        definitions = whole.pop("$defs", {})

        def plain(node: Any) -> Any:
            if isinstance(node, list):
                return [plain(item) for item in node]
            if not isinstance(node, dict):
                return node
            node = definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
            kept = {key: value for key, value in node.items() if key not in ("$ref", "title") and value is not None}
            named = (
                {"properties": {name: plain(one) for name, one in kept["properties"].items()}}
                if "properties" in kept
                else {}
            )
            return {key: value if key in named else plain(value) for key, value in kept.items()} | named

        return plain(whole)
