"""A user's Python function as a tool. It is loaded and run only in the sandbox."""

import asyncio
import sys
from contextlib import ExitStack
from typing import Any

lazy from jsonschema import Draft202012Validator, SchemaError
lazy from jsonschema.exceptions import best_match
lazy from referencing import Registry

from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Capability, ToolResult
from forge.sandbox.interpreter import python_paths
from forge.tools.executor import ToolCallContext, ToolExecutor
from forge.tools.ground import Ground
from forge.workers.background import Background
from forge.workers.confinement import blotted
from forge.workers.grants import Grants
from forge.workers.outcome import as_json, lost, outcome, timed_out
from forge.workers.worker import PACKAGE, Function, Worker
from forge.workspace.tool_settings import PythonToolSettings


class PythonTool(ToolExecutor[dict[str, Any]]):
    """One warm process, which takes calls in turn."""

    confinement = "sandbox"

    def __init__(self, name: str, table: PythonToolSettings, ground: Ground, background: Background) -> None:
        self.name, self.description, self.capability = name, table.description or "", Capability(table.capability)
        self._table, self._background, self._parameters = table, background, table.parameters
        self._grants = grants = Grants(ground, f"python.{name}", table, read_only=self.capability is Capability.READ)
        spelled, _, function = table.function.rpartition(":")
        file, python = grants.path(spelled), grants.path(table.python or sys.executable)
        if not file.is_file():
            raise ForgeError(Code.VALIDATION, f"{grants.place}: there is no file {file}.", hint="Correct `function`.")
        libraries = python_paths(python if table.python else None)
        for code in (file, *([python, *libraries] if table.python else [])):
            grants.protect(code)
        search = [str(file.parent), *([] if grants.guarded else [ground.boundary.root])]
        setup = [str(file), function, search, table.parameters is None]
        self._function = Function(python, str(PACKAGE / "workers" / "function_host.py"), "serve", setup)
        self._profile = grants.profile(programs=(PACKAGE, file, *libraries))
        self._turn, self._running = asyncio.Lock(), ExitStack()
        self._worker: Worker | None = None
        if table.parameters is not None:
            try:
                Draft202012Validator.check_schema(table.parameters)
            except SchemaError as error:
                raise self._unusable(f"`parameters` is not a JSON Schema: {error.message}") from None

    async def discover(self) -> list[ToolExecutor[Any]]:
        """Asks the function for whatever the table does not say."""
        if not self.description or self._parameters is None:
            found = await self._exchange(None)
            self.description = self.description or str(found.get("description") or "")
            self._parameters = self._parameters or found.get("parameters")
        if not self.description:
            raise self._unusable("the function has no docstring, and the table no `description`")
        if not isinstance(self._parameters, dict) or self._parameters.get("type") != "object":
            raise self._unusable('its parameters must all have names, as in a schema of type "object"')
        return [self]

    def schema(self) -> ToolSchema:
        return ToolSchema(name=self.name, description=self.description, parameters=self._parameters or {})

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if schema := self._table.parameters:
            # With an empty registry, a $ref fetches nothing.
            problem = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(arguments))
            if problem is not None:
                raise self._invalid(f"{problem.json_path}: {problem.message[:1000]}")
        return arguments

    def run(self, arguments: dict[str, Any], context: ToolCallContext) -> ToolResult:
        secrets = self._grants.secrets
        match self._background.run(lambda: self._exchange(arguments), context.cancellation):
            case {"returned": str(text)}:
                return outcome(secrets, text)
            case {"returned": value}:
                return outcome(secrets, as_json(value), value)
            case {"invalid": problem}:
                raise self._invalid(str(problem)[:1000])
            case answer:
                return outcome(secrets, str(answer.get("raised")), is_error=True)

    def stop(self) -> None:
        async def in_turn() -> None:
            async with self._turn:
                self._end()

        self._background.stop(in_turn)

    async def _exchange(self, arguments: dict[str, Any] | None) -> dict[str, Any]:
        async with self._turn:
            try:
                worker = self._worker or await self._start()
                async with asyncio.timeout(self._table.timeout):
                    (answer,) = await worker.call([[arguments]])
                if arguments is None and answer.error:
                    raise self._unusable(answer.error)
                if not isinstance(answer.value, dict):
                    raise lost(f"The worker of {self.name}", answer.error or "its answer was malformed")
                return answer.value
            except BaseException as error:
                self._end()
                if isinstance(error, TimeoutError):
                    raise timed_out(self.name, self._table.timeout) from None
                raise

    async def _start(self) -> Worker:
        self._running.enter_context(self._grants.reservations())
        # Its own deadline comes later than the call's, which can then be told from a crash.
        self._worker = Worker(self._grants.ground.sandbox(), self._profile, self._function, self._table.timeout + 1)
        self._running.callback(self._worker.close)
        if failure := await self._worker.start():
            raise self._unusable(str(failure.error))
        return self._worker

    def _end(self) -> None:
        self._worker = None
        self._running.close()

    def _unusable(self, why: str) -> ForgeError:
        message = blotted(f"{self._grants.place}: {why}.", self._grants.secrets)
        return ForgeError(Code.VALIDATION, message, hint="Correct the function or the table.")

    def _invalid(self, problem: str) -> ForgeError:
        return ForgeError(Code.VALIDATION, f"{self.name}: {problem}", origin="tool")
