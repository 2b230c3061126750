"""A runtime's tools as LangChain tools."""

from typing import Any

from forge.integrations.images import split
from forge.protocol.tools import ToolResult
from forge.tools.runtime import LocalToolRuntime

try:
    from langchain_core.tools import BaseTool, ToolException
except ModuleNotFoundError as missing:
    missing.msg = f"{missing.msg}. It comes with an extra. In a clone of Forge: pip install '.[langchain]'"
    raise


def tools(runtime: LocalToolRuntime) -> list[BaseTool]:
    """A ToolMessage has the structured result as its artifact, and the status "error" for an error result."""
    return [
        _Tool(
            runtime=runtime,
            name=schema.name,
            description=schema.description,
            args_schema=schema.parameters,
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        for schema in runtime.schemas()
    ]


class _Tool(BaseTool):
    """Not a StructuredTool, which would take arguments named `config` or `run_manager` for its own."""

    runtime: LocalToolRuntime

    def _run(self, /, **arguments: Any) -> tuple[Any, Any]:
        return _output(self.runtime.call_tool(self.name, arguments))

    async def _arun(self, /, **arguments: Any) -> tuple[Any, Any]:
        return _output(await self.runtime.acall_tool(self.name, arguments))


def _output(result: ToolResult) -> tuple[Any, Any]:
    if result.is_error:
        raise ToolException(result.content)
    pictures, artifact = split(result)
    images = [{"type": "image", "base64": one.base64, "mime_type": one.mime_type} for one in pictures]
    return [{"type": "text", "text": result.content}, *images] if images else result.content, artifact
