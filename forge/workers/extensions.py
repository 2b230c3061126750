"""The tools that a workspace adds: its own Python functions, and those of outside MCP servers."""

import asyncio
from typing import Any

from forge.protocol.tools import Capability
from forge.tools.executor import ToolExecutor
from forge.tools.runtime import LocalToolRuntime
from forge.workers.background import Background
from forge.workers.python_tool import PythonTool
lazy from forge.workers.mcp_tool import McpServer


def add_extensions(runtime: LocalToolRuntime) -> None:
    """Starts them side by side to learn their schemas. If one cannot be used, the runtime is closed."""
    ground, background = runtime.ground, Background()
    runtime.closing.callback(background.close)
    allowed = ground.settings.capabilities
    sources: list[PythonTool | McpServer] = []

    async def discover() -> list[list[ToolExecutor[Any]] | BaseException]:
        return await asyncio.gather(*(source.discover() for source in sources), return_exceptions=True)

    try:
        for name, table in ground.settings.python.items():
            tool = PythonTool(name, table, ground, background)
            runtime.register(tool)
            if tool.capability in allowed:
                sources.append(tool)
        if Capability.EXTERNAL in allowed:
            sources += [McpServer(name, server, ground, background) for name, server in ground.settings.mcp.items()]
        for found in background.run(discover):
            if isinstance(found, BaseException):
                raise found
            for each in found:
                runtime.register(each)
    except BaseException:
        runtime.close()
        raise
