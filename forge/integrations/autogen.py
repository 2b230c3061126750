"""A runtime's tools as AutoGen tools, or as a workbench, which can also return images."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from pydantic import RootModel

from forge.integrations.images import split
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.tools import Caller, ToolResult
from forge.tools.runtime import LocalToolRuntime

try:
    from autogen_core import CancellationToken, Image
    from autogen_core import tools as autogen
except ModuleNotFoundError as missing:
    missing.msg = f"{missing.msg}. It comes with an extra. In a clone of Forge: pip install '.[autogen]'"
    raise

_Arguments = RootModel[dict[str, Any]]


def tools(runtime: LocalToolRuntime) -> list[autogen.BaseTool[Any, Any]]:
    """An error result is raised as a ForgeError, since that is how AutoGen learns of one."""
    return [_Tool(runtime, schema) for schema in runtime.schemas()]


def workbench(runtime: LocalToolRuntime) -> autogen.Workbench:
    return _Workbench(runtime)


class _Tool(autogen.BaseTool[_Arguments, Any]):
    def __init__(self, runtime: LocalToolRuntime, schema: ToolSchema) -> None:
        super().__init__(_Arguments, str, schema.name, schema.description)
        self._runtime, self._schema = runtime, schema

    @property
    def schema(self) -> autogen.ToolSchema:
        parameters = cast(autogen.ParametersSchema, {"properties": {}, **self._schema.parameters})
        return {"name": self.name, "description": self.description, "parameters": parameters}

    async def run(self, args: _Arguments, cancellation_token: CancellationToken) -> str:
        return await self.run_json(args.root, cancellation_token)

    async def run_json(
        self, args: Mapping[str, Any], cancellation_token: CancellationToken, call_id: str | None = None
    ) -> str:
        result = await _call(self._runtime, self.name, args, cancellation_token, call_id)
        if result.is_error:
            raise ForgeError(result.code or Code.INTERNAL, result.content, origin="tool", details=result.structured)
        return result.content


class _Workbench(autogen.Workbench):
    def __init__(self, runtime: LocalToolRuntime) -> None:
        self._runtime = runtime

    async def list_tools(self) -> list[autogen.ToolSchema]:
        return [tool.schema for tool in tools(self._runtime)]

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> autogen.ToolResult:
        result = await _call(self._runtime, name, arguments, cancellation_token or CancellationToken(), call_id)
        images = [autogen.ImageResultContent(content=Image.from_base64(one.base64)) for one in split(result)[0]]
        text = autogen.TextResultContent(content=result.content)
        return autogen.ToolResult(name=name, result=[text, *images], is_error=result.is_error)

    async def start(self) -> None:
        """The runtime is open already."""

    async def stop(self) -> None:
        await asyncio.to_thread(self._runtime.stop)

    async def reset(self) -> None:
        await self.stop()

    async def save_state(self) -> Mapping[str, Any]:
        return {}

    async def load_state(self, state: Mapping[str, Any]) -> None:
        """Running commands and approvals end with the runtime."""


async def _call(
    runtime: LocalToolRuntime,
    name: str,
    arguments: Mapping[str, Any] | None,
    token: CancellationToken,
    call_id: str | None,
) -> ToolResult:
    if token.is_cancelled():
        raise asyncio.CancelledError
    task = asyncio.create_task(runtime.acall_tool(name, arguments, caller=Caller(call_id=call_id)))

    def cancel() -> None:
        # A token may be cancelled from any thread, and after this loop has closed.
        with suppress(RuntimeError):
            task.get_loop().call_soon_threadsafe(task.cancel)

    token.add_callback(cancel)
    return await task
