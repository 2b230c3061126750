"""The built-in tools."""

from typing import Any

from forge.tools.executor import ToolExecutor
from forge.tools.files import Edit, Read, Write
from forge.tools.hosted import GetContextRemaining, NewContext, RequestUserInput, UpdatePlan
from forge.tools.images import ViewImage
from forge.tools.patch import ApplyPatch
from forge.tools.search import Glob, Grep
from forge.tools.shell import Bash, ExecCommand, ExecSessions, ShellCommand, WriteStdin


def workspace_tools() -> list[ToolExecutor[Any]]:
    """These run in a worker when there is one."""
    sessions = ExecSessions()
    return [
        ShellCommand(),
        Bash(),
        ExecCommand(sessions),
        WriteStdin(sessions),
        ApplyPatch(),
        ViewImage(),
        Read(),
        Edit(),
        Write(),
        Glob(),
        Grep(),
    ]


def session_tools() -> list[ToolExecutor[Any]]:
    """These always run beside the host."""
    return [UpdatePlan(), NewContext(), GetContextRemaining(), RequestUserInput()]
