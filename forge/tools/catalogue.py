"""The built-in tools."""

from typing import Any

from forge.tools.executor import ToolExecutor


def workspace_tools() -> list[ToolExecutor[Any]]:
    """These run in a worker when there is one."""
    return []


def session_tools() -> list[ToolExecutor[Any]]:
    """These always run beside the host."""
    return []
