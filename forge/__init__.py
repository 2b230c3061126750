"""Forge: release prompts, skills and agent workflows on evidence."""

# Every command and every sandboxed worker imports this file, so a name's module is imported only on first use.
lazy from forge.cluster.sessions import ActorForgeClient
lazy from forge.environment import ForgeEnvironment
lazy from forge.protocol.errors import ForgeError
lazy from forge.protocol.tools import Approval, ApprovalRequest, Caller, Capability, Decision, Notification, ToolResult
lazy from forge.session.agent import ForgeAgent
lazy from forge.session.client import ForgeClient
lazy from forge.session.home import Adapters
lazy from forge.session.local import LocalForgeClient
lazy from forge.session.remote import RemoteForgeClient
lazy from forge.tools.cancellation import Cancellation
lazy from forge.tools.executor import Arguments, ToolCallContext, ToolExecutor
lazy from forge.tools.runtime import LocalToolRuntime
lazy from forge.tools.session import LocalToolSession, NullToolSession, ToolSession
lazy from forge.workspace.active import active
lazy from forge.workspace.revisions import Workspace
lazy from forge.workspace.tool_settings import ToolSettings

__version__ = "0.1.0"
__all__ = [
    "ActorForgeClient",
    "Adapters",
    "Approval",
    "ApprovalRequest",
    "Arguments",
    "Caller",
    "Cancellation",
    "Capability",
    "Decision",
    "ForgeAgent",
    "ForgeClient",
    "ForgeEnvironment",
    "ForgeError",
    "LocalForgeClient",
    "LocalToolRuntime",
    "LocalToolSession",
    "Notification",
    "NullToolSession",
    "RemoteForgeClient",
    "ToolCallContext",
    "ToolExecutor",
    "ToolResult",
    "ToolSession",
    "ToolSettings",
    "Workspace",
    "active",
]
